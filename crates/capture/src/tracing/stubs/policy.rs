//! Decides how much of each loaded file to patch, and when. It is pure logic.

use taillight_recording::{Calls, Patches};

use crate::launchers::is_launcher;

/// Libraries that come with the compiler. Whoever built a program with hooks did not ask for their calls.
const COMPILER_LIBRARIES: [&str; 5] = ["libstdc++", "libc++", "libm.", "libm-", "libgfortran"];
/// Files that never get [`Scope::Whole`]. The dynamic loader and the unwinder run while the process's
/// own state is incomplete.
const NEVER_WHOLE: [&str; 2] = ["ld-", "libgcc_s"];

/// How much of a file is patched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// Only what an unwinder needs to pass through stubs.
    Lookups,
    /// Also the functions that `--probe` and `--value` name.
    Probed,
    /// Also those that `--keep` and triggers name. Where a file calls hooks, the hooks serve those.
    Kept,
    Whole,
}

/// Why a process is being looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    /// It has just started, or loaded a library.
    NewCode,
    /// The user named it, or it has proved to be busy.
    Chosen,
    /// It has lived long enough for its system calls to be worth patching, even if it was never busy.
    Lasting,
}

/// What is known of one loaded file.
#[derive(Clone, Copy, Default)]
pub struct FileFacts<'a> {
    pub name: &'a str,
    pub is_program: bool,
    pub is_c_library: bool,
    /// Whether it came with the system, as the tools of a script do.
    pub is_installed: bool,
    /// Whether it calls hooks that reach the runtime.
    pub calls_hooks: bool,
    /// Whether samples show that the process spends its time there.
    pub is_busy: bool,
}

/// What is known of the process.
#[derive(Clone, Copy)]
pub struct ProcessFacts<'a> {
    pub occasion: Occasion,
    /// Whether the recorder started it.
    pub is_command: bool,
    pub program: FileFacts<'a>,
}

#[derive(Clone, Copy)]
pub struct Policy {
    pub calls: Calls,
    pub patches: Patches,
}

impl Policy {
    pub fn scope(self, process: &ProcessFacts, file: &FileFacts) -> Scope {
        if file.calls_hooks {
            Scope::Probed
        } else if self.wants_whole(process, file) {
            Scope::Whole
        } else {
            Scope::Kept
        }
    }

    /// Whether the process's system calls are to be traced from now on.
    pub fn wants_system_calls(self, process: &ProcessFacts) -> bool {
        process.occasion != Occasion::NewCode || self.is_early(process)
    }

    /// Whether the process is patched without having to prove busy first.
    fn is_early(self, process: &ProcessFacts) -> bool {
        // A launcher is patched only once it is busy itself.
        let is_launcher = is_launcher(process.program.name);
        process.occasion == Occasion::Chosen
            || ((process.is_command || self.patches == Patches::Early) && !is_launcher)
            || (self.calls == Calls::All && !process.program.is_installed)
    }

    fn wants_whole(self, process: &ProcessFacts, file: &FileFacts) -> bool {
        let is_among =
            |prefixes: &[&str]| prefixes.iter().any(|prefix| file.name.starts_with(prefix));
        if matches!(self.patches, Patches::None | Patches::Named) || is_among(&NEVER_WHOLE) {
            return false;
        }
        let is_early = self.is_early(process);
        if file.is_program {
            is_early
        } else if process.program.calls_hooks {
            file.is_busy && !file.is_c_library && !is_among(&COMPILER_LIBRARIES)
        } else if self.calls == Calls::All || self.patches == Patches::Early {
            is_early && !file.is_c_library
        } else {
            file.is_busy
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AUTO: Policy = Policy {
        calls: Calls::Auto,
        patches: Patches::All,
    };
    const ALL: Policy = Policy {
        calls: Calls::All,
        ..AUTO
    };

    fn starting(name: &str, is_command: bool) -> ProcessFacts<'_> {
        ProcessFacts {
            occasion: Occasion::NewCode,
            is_command,
            program: FileFacts {
                is_program: true,
                ..library(name, false)
            },
        }
    }

    fn library(name: &str, is_busy: bool) -> FileFacts<'_> {
        FileFacts {
            name,
            is_busy,
            is_c_library: name.starts_with("libc."),
            ..FileFacts::default()
        }
    }

    #[test]
    fn the_command_is_patched_at_once_and_a_descendant_or_a_shell_once_busy() {
        let is_whole = |process: ProcessFacts| AUTO.wants_whole(&process, &process.program);
        assert!(is_whole(starting("server", true)));
        for waiting in [starting("server", false), starting("bash", true)] {
            assert!(!is_whole(waiting));
            assert!(is_whole(ProcessFacts {
                occasion: Occasion::Chosen,
                ..waiting
            }));
        }
    }

    #[test]
    fn a_descendant_that_lasts_has_its_system_calls_traced_and_no_functions() {
        assert!(AUTO.wants_system_calls(&starting("server", true)));
        let mut process = starting("worker", false);
        assert!(!AUTO.wants_system_calls(&process));
        process.occasion = Occasion::Lasting;
        assert!(AUTO.wants_system_calls(&process));
        assert!(!AUTO.wants_whole(&process, &process.program));
    }

    #[test]
    fn every_call_of_a_descendant_is_wanted_unless_it_is_a_tool_of_the_system() {
        let mut process = starting("worker", false);
        assert!(ALL.wants_whole(&process, &process.program));
        process.program.is_installed = true;
        assert!(!ALL.wants_whole(&process, &process.program));
    }

    #[test]
    fn a_library_waits_to_be_busy_unless_every_call_is_wanted() {
        let process = starting("server", true);
        assert!(!AUTO.wants_whole(&process, &library("libz.so.1", false)));
        assert!(AUTO.wants_whole(&process, &library("libz.so.1", true)));
        assert!(ALL.wants_whole(&process, &library("libz.so.1", false)));
        assert!(!ALL.wants_whole(&process, &library("libc.so.6", true)));
        assert!(!AUTO.wants_whole(&process, &library("ld-linux-x86-64.so.2", true)));
    }

    #[test]
    fn a_program_with_hooks_keeps_them_and_gains_only_busy_libraries_of_others() {
        let mut process = starting("server", true);
        process.program.calls_hooks = true;
        assert_eq!(ALL.scope(&process, &process.program), Scope::Probed);
        assert_eq!(
            ALL.scope(&process, &library("libz.so.1", false)),
            Scope::Kept
        );
        assert_eq!(
            AUTO.scope(&process, &library("libz.so.1", true)),
            Scope::Whole
        );
        assert_eq!(
            AUTO.scope(&process, &library("libstdc++.so.6", true)),
            Scope::Kept
        );
    }
}
