//! Finds and opens the `perf-PID.map` in which a process's JIT compiler names the code that it generates.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use taillight_symbols::open_regular;

use crate::address_space::AddressSpace;
use crate::procfs;

/// The command-line switches that make each known runtime write a map. A runtime is recognised by the
/// start of the name of a file that the process has loaded.
const PERF_MAP_SWITCHES: [(&str, &str); 3] = [
    ("libjvm.", JAVA_SWITCH),
    ("libnode.", NODE_SWITCH),
    ("node", NODE_SWITCH),
];
const JAVA_SWITCH: &str = "Java 17 and later name it with -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit, and -XX:+PreserveFramePointer gives its callers";
const NODE_SWITCH: &str = "Node names it with --perf-basic-prof";

/// The places where a process's JIT compiler may have written its `perf-PID.map`, in order of preference.
#[derive(PartialEq, Eq, Hash)]
pub struct PerfMapPaths {
    paths: [PathBuf; 2],
    /// The user that the process ran as, if the process could still be asked.
    process_user: Option<u32>,
    /// How to have the process's runtime write the map, if the runtime is a known one.
    pub switch: Option<&'static str>,
}

/// Why a process's perf map was not opened.
pub enum PerfMapError {
    Missing,
    /// Anyone can write to /tmp, so this file may have been planted.
    OtherOwner {
        path: PathBuf,
        owner: u32,
    },
}

impl PerfMapPaths {
    pub(crate) fn of(pid: u32, space: &AddressSpace) -> Self {
        let mut switches = PERF_MAP_SWITCHES.iter();
        let switch =
            switches.find(|(prefix, _)| space.files().any(|file| file.has_name_starting(prefix)));
        // A process in a container has its own /tmp, and knows itself by another pid.
        let inner_pid = procfs::status_number(pid, "NSpid").unwrap_or(pid);
        Self {
            paths: [
                format!(
                    "/proc/{}/root/tmp/perf-{inner_pid}.map",
                    procfs::live_tid(pid)
                )
                .into(),
                format!("/tmp/perf-{pid}.map").into(),
            ],
            process_user: procfs::status_number(pid, "Uid"),
            switch: switch.map(|&(_, switch)| switch),
        }
    }

    /// Opens the map, if it belongs to the process's user, to this user or to root.
    pub fn open(&self) -> Result<File, PerfMapError> {
        let trusted = [
            self.process_user,
            Some(rustix::process::geteuid().as_raw()),
            Some(0),
        ];
        for path in &self.paths {
            let Ok(file) = open_regular(path) else {
                continue;
            };
            // If the path is a link, both the link and the file have to be trusted.
            for metadata in [path.symlink_metadata(), file.metadata()] {
                let owner = metadata.map_err(|_| PerfMapError::Missing)?.uid();
                if !trusted.contains(&Some(owner)) {
                    return Err(PerfMapError::OtherOwner {
                        path: path.clone(),
                        owner,
                    });
                }
            }
            return Ok(file);
        }
        Err(PerfMapError::Missing)
    }
}
