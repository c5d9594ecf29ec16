//! The state that this process was started with, so that a command can be started with the same.
//!
//! Rust's runtime changes some of that state before `main`: it ignores `SIGPIPE`, and opens
//! `/dev/null` on each standard descriptor that is closed. The recorder then installs handlers of its
//! own. So the state is read by a constructor, which runs before either.

use std::mem::MaybeUninit;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

/// Linux numbers its signals from 1 to this.
const LAST_SIGNAL: i32 = 64;

struct StartState {
    ignored_signals: Vec<i32>,
    closed_descriptors: Vec<i32>,
}

static START_STATE: OnceLock<StartState> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = read_start_state;

extern "C" fn read_start_state() {
    let standard_descriptors = libc::STDIN_FILENO..=libc::STDERR_FILENO;
    // SAFETY: `F_GETFD` only reads a descriptor's flags, and fails if the descriptor is closed.
    let is_closed = |&descriptor: &i32| unsafe { libc::fcntl(descriptor, libc::F_GETFD) } < 0;
    START_STATE.get_or_init(|| StartState {
        ignored_signals: (1..=LAST_SIGNAL)
            .filter(|&signal| is_ignored(signal))
            .collect(),
        closed_descriptors: standard_descriptors.filter(is_closed).collect(),
    });
}

fn start_state() -> &'static StartState {
    START_STATE.get().expect("constructors run before `main`")
}

fn is_ignored(signal: i32) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action, `sigaction` only fills in `action`, for which zeroes are valid too.
    unsafe {
        libc::sigaction(signal, std::ptr::null(), action.as_mut_ptr()) == 0
            && action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// Whether this process was started with `signal` ignored, as `nohup` does for `SIGHUP`.
pub fn was_signal_ignored(signal: i32) -> bool {
    start_state().ignored_signals.contains(&signal)
}

/// Lets this process wait for its children. While `SIGCHLD` is ignored, the kernel discards their
/// exit statuses.
pub fn keep_exit_statuses() {
    if was_signal_ignored(libc::SIGCHLD) {
        // SAFETY: the default disposition runs no code.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    }
}

/// Makes `command` ignore the signals that this process was started with ignored. `exec` resets
/// every handled signal to its default, so no other signal needs restoring.
pub fn restore_ignored_signals(command: &mut Command) {
    let signals = &start_state().ignored_signals;
    // SAFETY: the closure only calls `signal`, which is safe between `fork` and `exec`.
    unsafe {
        command.pre_exec(move || {
            for &signal in signals {
                libc::signal(signal, libc::SIG_IGN);
            }
            Ok(())
        })
    };
}

/// Closes, in `command`, each standard descriptor that this process was started without.
pub fn restore_closed_descriptors(command: &mut Command) {
    let descriptors = &start_state().closed_descriptors;
    // SAFETY: the closure only calls `close`, on descriptors that stand in for closed ones.
    unsafe {
        command.pre_exec(move || {
            for &descriptor in descriptors {
                libc::close(descriptor);
            }
            Ok(())
        })
    };
}
