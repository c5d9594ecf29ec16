//! tracefs, the kernel's tracing file system, which numbers tracepoints and defines uprobes. Using
//! it needs root.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use crate::Event;

/// A recorder's uprobes are in the event group that has this prefix and then the recorder's pid.
const GROUP: &str = "taillight_";

/// Access to tracefs. Dropping it removes the uprobes that it has defined.
pub struct Tracefs {
    root: PathBuf,
    /// If the system has not mounted tracefs, a detached mount that ends with this descriptor.
    _mount: Option<OwnedFd>,
    /// The number of uprobes defined so far.
    uprobes: usize,
}

/// Mounts tracefs without attaching it to any path.
fn mount() -> io::Result<OwnedFd> {
    const FSCONFIG_CMD_CREATE: libc::c_uint = 6;
    const CLOSE_ON_EXEC: libc::c_uint = 1;
    let check = |result| {
        if result < 0 {
            Err(io::Error::last_os_error())
        } else {
            Ok(result as i32)
        }
    };
    // SAFETY: the calls read only the name, and the new descriptors have no other owner.
    unsafe {
        let context = OwnedFd::from_raw_fd(check(libc::syscall(
            libc::SYS_fsopen,
            c"tracefs".as_ptr(),
            CLOSE_ON_EXEC,
        ))?);
        check(libc::syscall(
            libc::SYS_fsconfig,
            context.as_raw_fd(),
            FSCONFIG_CMD_CREATE,
            0_usize,
            0_usize,
            0,
        ))?;
        Ok(OwnedFd::from_raw_fd(check(libc::syscall(
            libc::SYS_fsmount,
            context.as_raw_fd(),
            CLOSE_ON_EXEC,
            0,
        ))?))
    }
}

fn path_of(descriptor: &impl AsRawFd) -> String {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd())
}

impl Tracefs {
    pub fn open() -> io::Result<Self> {
        let usual = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"].map(PathBuf::from);
        match usual.into_iter().find(|root| root.join("events").exists()) {
            Some(root) => Ok(Self {
                root,
                _mount: None,
                uprobes: 0,
            }),
            None => mount().map(|mount| Self {
                root: path_of(&mount).into(),
                _mount: Some(mount),
                uprobes: 0,
            }),
        }
    }

    /// The tracepoint with a `name` such as `sched/sched_waking`.
    pub fn event(&self, name: &str) -> io::Result<Event> {
        let id = fs::read_to_string(self.root.join("events").join(name).join("id"))?;
        Ok(Event::tracepoint(
            name.replace('/', ":"),
            id.trim().parse().map_err(io::Error::other)?,
        ))
    }

    /// The byte offset of `field` in the records of the tracepoint `name`.
    pub fn offset(&self, name: &str, field: &str) -> Option<usize> {
        let format = fs::read_to_string(self.root.join("events").join(name).join("format")).ok()?;
        let (_, rest) = format.split_once(&format!(" {field};\toffset:"))?;
        rest.split(';').next()?.parse().ok()
    }

    fn command(&self, line: &str) -> io::Result<()> {
        File::options()
            .append(true)
            .open(self.root.join("uprobe_events"))?
            .write_all(line.as_bytes())
    }

    /// Defines a uprobe at `offset` of `file` or, with `on_return`, on the return of the function
    /// there.
    ///
    /// The uprobe affects only the processes for which its event is opened. The `uprobe` PMU would
    /// need no definition, but its events make `fork` fail in a process that inherits them.
    pub fn uprobe(&mut self, file: &File, offset: u64, on_return: bool) -> io::Result<Event> {
        if self.uprobes == 0 {
            // Clean up after recorders that were killed, one of which may have had this pid.
            self.remove(|pid| {
                pid == std::process::id() || !Path::new(&format!("/proc/{pid}")).exists()
            });
        }
        self.uprobes += 1;
        let name = format!("{GROUP}{}/p{}", std::process::id(), self.uprobes);
        self.command(&format!(
            "{}:{name} {}:{offset:#x}\n",
            if on_return { 'r' } else { 'p' },
            path_of(file)
        ))?;
        self.event(&name)
    }

    /// Removes the uprobes of the recorders whose pid `is_chosen` accepts. The kernel keeps any
    /// uprobe that is in use.
    fn remove(&self, is_chosen: impl Fn(u32) -> bool) {
        let defined = fs::read_to_string(self.root.join("uprobe_events")).unwrap_or_default();
        for name in defined
            .lines()
            .filter_map(|line| line.split([':', ' ']).nth(1))
        {
            if name
                .strip_prefix(GROUP)
                .and_then(|rest| rest.split('/').next()?.parse().ok())
                .is_some_and(&is_chosen)
            {
                let _ = self.command(&format!("-:{name}\n"));
            }
        }
    }
}

impl Drop for Tracefs {
    fn drop(&mut self) {
        if self.uprobes > 0 {
            self.remove(|pid| pid == std::process::id());
        }
    }
}
