//! Another process's memory, through `/proc/PID/mem`.
//!
//! A write there changes even read-only code, in a private copy of the page. It needs the permission
//! of `ptrace`, which is checked only on opening, and it stops no thread.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use taillight_builder::procfs;

/// The memory of one process image. After `exec` or exit, every access fails.
pub struct RemoteMemory {
    file: File,
    /// Where the process has the segment by which it was recognised.
    pub segment_address: u64,
}

impl RemoteMemory {
    /// Opens the memory of process `pid`, provided that it has the shared memory `segment_id` mapped.
    ///
    /// That check keeps root from writing to a setuid program that the process has since become,
    /// and to another process that has been given its pid.
    pub fn open(pid: u32, segment_id: u32) -> io::Result<Self> {
        // The main thread may have exited, and then shows no memory.
        for tid in procfs::threads(pid) {
            let path = format!("/proc/{pid}/task/{tid}/mem");
            let file = match File::options().read(true).write(true).open(path) {
                Ok(file) => file,
                Err(_) if procfs::status(pid, tid).is_none_or(|it| it.has_exited()) => continue,
                Err(error) => return Err(error),
            };
            let segments = procfs::segments(tid);
            if let Some(segment) = segments.iter().find(|segment| segment.id == segment_id) {
                return Ok(Self {
                    file,
                    segment_address: segment.address,
                });
            }
        }
        Err(io::ErrorKind::NotFound.into())
    }

    pub fn read(&self, address: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(bytes, address)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, address)
    }

    /// Whether `error`, from this type, only means that the process image has ended.
    pub fn means_ended(error: &io::Error) -> bool {
        use io::ErrorKind::{NotFound, UnexpectedEof, WriteZero};
        matches!(error.kind(), NotFound | UnexpectedEof | WriteZero)
            || error.raw_os_error() == Some(libc::ESRCH)
    }
}
