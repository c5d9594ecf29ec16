//! Tells the work of Taillight's runtime, its library inside the target, from the program's.
//!
//! The runtime calls the C library and the kernel, and so does the program. A sample there belongs to
//! whichever of the two is the nearest caller.

use taillight_symbols::FileAddress;

use crate::modules::ModuleFile;

/// The runtime's functions that stand in for the C library's, and so do what the program asked for.
const STAND_INS: [&str; 11] = [
    "_dl_find_object",
    "dlclose",
    "mlockall",
    "prctl",
    "prlimit",
    "pthread_create",
    "setrlimit",
    "sigaltstack",
    "syscall",
    "plain_",
    "taillight_find_",
];

/// Whose code a frame is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Owner {
    Program,
    /// The kernel, the C library or the dynamic loader.
    System,
    Runtime,
    /// The runtime, on behalf of the program.
    StandIn,
}

impl Owner {
    pub fn of(file: &ModuleFile, address: FileAddress) -> Self {
        if file.is_runtime() {
            let name = file.name_at(address).unwrap_or_default();
            if STAND_INS.iter().any(|stand_in| name.contains(stand_in)) {
                Self::StandIn
            } else {
                Self::Runtime
            }
        } else if file.is_c_library() {
            Self::System
        } else {
            Self::Program
        }
    }
}

/// How many of a stack's frames, given innermost first, are the runtime's own work.
pub(super) fn runtime_depth(owners: impl Iterator<Item = Owner>) -> usize {
    let mut depth = 0;
    for (index, owner) in owners.enumerate() {
        match owner {
            Owner::Program => break,
            Owner::System => {}
            Owner::Runtime => depth = index + 1,
            Owner::StandIn => depth = 0,
        }
    }
    depth
}

#[cfg(test)]
mod tests {
    use super::Owner::{Program, Runtime, StandIn, System};
    use super::runtime_depth;

    #[test]
    fn a_system_call_belongs_to_whoever_asked_for_it() {
        for (owners, depth) in [
            (&[System, Runtime, Runtime, Program, System][..], 3),
            (&[System, Runtime, System, Program], 2),
            (&[System, Runtime, StandIn, Program], 0),
            (&[Runtime, Program, StandIn, System], 1),
            // A signal handler of the program has interrupted a hook.
            (&[System, Program, System, Runtime, Program], 0),
        ] {
            assert_eq!(runtime_depth(owners.iter().copied()), depth, "{owners:?}");
        }
    }
}
