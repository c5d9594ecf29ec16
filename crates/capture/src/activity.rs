//! Tells from samples which processes are busy, and in which files. It reads no clock.
//!
//! Patching a file takes time in proportion to its size, so a larger file has to be busy for longer.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use taillight_builder::modules::ModuleFile;
use taillight_recording::Settings;

/// The CPU time after which a process is busy.
const PROCESS_NS: u64 = 40_000_000;
/// The least CPU time after which one of its files is busy.
const FILE_NS: u64 = 10_000_000;
/// The further CPU time that a file needs for each byte of its code. Planning takes about this long.
const NS_PER_CODE_BYTE: u64 = 40;
/// The part of a process's samples that must have a file on their stacks.
const FILE_SHARE: f64 = 0.02;
/// The C library is on every stack. It counts only where a sample lands in it, and needs far more.
const C_LIBRARY_SHARE: f64 = 0.5;

/// A file in which a process spends its time.
pub struct BusyFile {
    pub pid: u32,
    pub file: Arc<ModuleFile>,
}

struct FileActivity {
    file: Arc<ModuleFile>,
    samples: u64,
    /// The number of the process's last sample that counted for this file. It keeps a file with several
    /// frames in one stack from being counted twice.
    last_counted: u64,
    needed_samples: u64,
    is_reported: bool,
}

#[derive(Default)]
struct ProcessActivity {
    samples: u64,
    files: Vec<FileActivity>,
}

/// Counts samples by process and file, and reports each busy file once.
pub struct Activity {
    ns_per_sample: u64,
    processes: FxHashMap<u32, ProcessActivity>,
    /// Samples that landed in generated code, over all processes.
    generated_samples: u64,
    report: Box<dyn Fn(BusyFile) + Send>,
}

impl Activity {
    /// For samples at the rate that `settings` ask for. If they give a period instead, the rate is unknown,
    /// and each sample is taken for a millisecond.
    pub fn for_settings(settings: &Settings, report: impl Fn(BusyFile) + Send + 'static) -> Self {
        const FASTEST_NS: u64 = 10_000;
        let per_second = if settings.period.is_some() {
            1000
        } else {
            settings.frequency.max(1)
        };
        Self::new((1_000_000_000 / per_second).max(FASTEST_NS), report)
    }

    fn new(ns_per_sample: u64, report: impl Fn(BusyFile) + Send + 'static) -> Self {
        Self {
            ns_per_sample,
            processes: FxHashMap::default(),
            generated_samples: 0,
            report: Box::new(report),
        }
    }

    /// Takes the files of a sample's frames, innermost first.
    pub fn count<'a>(
        &mut self,
        pid: u32,
        in_kernel: bool,
        files: impl Iterator<Item = &'a Arc<ModuleFile>>,
    ) {
        let process = self.processes.entry(pid).or_default();
        process.samples += 1;
        let process_is_busy = process.samples * self.ns_per_sample >= PROCESS_NS;
        for (depth, file) in files.enumerate() {
            let is_c_library = file.is_c_library();
            if is_c_library && (depth > 0 || in_kernel) {
                continue;
            }
            let known = (process.files.iter()).position(|known| Arc::ptr_eq(&known.file, file));
            let index = known.unwrap_or_else(|| {
                let needed_ns = FILE_NS + code_bytes(file) * NS_PER_CODE_BYTE;
                process.files.push(FileActivity {
                    file: file.clone(),
                    samples: 0,
                    last_counted: 0,
                    needed_samples: needed_ns / self.ns_per_sample,
                    is_reported: false,
                });
                process.files.len() - 1
            });
            let activity = &mut process.files[index];
            if activity.is_reported || activity.last_counted == process.samples {
                continue;
            }
            activity.last_counted = process.samples;
            activity.samples += 1;
            let share = if is_c_library {
                C_LIBRARY_SHARE
            } else {
                FILE_SHARE
            };
            if process_is_busy
                && activity.samples >= activity.needed_samples
                && activity.samples as f64 >= share * process.samples as f64
            {
                activity.is_reported = true;
                let file = file.clone();
                (self.report)(BusyFile { pid, file });
            }
        }
    }

    /// Takes a sample that landed in generated code. Returns `true` once, when such code proves busy.
    pub fn count_generated(&mut self) -> bool {
        self.generated_samples += 1;
        self.generated_samples == FILE_NS.div_ceil(self.ns_per_sample)
    }

    /// The process has ended, or has called `exec`.
    pub fn forget(&mut self, pid: u32) {
        self.processes.remove(&pid);
    }
}

fn code_bytes(file: &ModuleFile) -> u64 {
    let mappings = file
        .binary
        .iter()
        .flat_map(|binary| binary.code_mappings(1));
    let sizes = mappings.map(|(_, addresses)| addresses.end.saturating_sub(addresses.start));
    sizes.fold(0, u64::saturating_add).min(u32::MAX.into())
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::sync::mpsc::channel;

    use taillight_builder::modules::ModuleFiles;

    use super::*;

    /// The files that are reported after `samples` of 1 ms, whose stacks repeat.
    fn reported(samples: usize, stacks: &[&[&str]]) -> Vec<String> {
        let files = ModuleFiles::for_import(Vec::new());
        let (sender, receiver) = channel();
        let mut activity = Activity::new(1_000_000, move |busy| sender.send(busy).unwrap());
        for stack in stacks.iter().cycle().take(samples) {
            let open = |name: &&str| files.open(0, Path::new(name), &[], None);
            activity.count(1, false, Vec::from_iter(stack.iter().map(open)).iter());
        }
        let path_of = |busy: BusyFile| busy.file.path.display().to_string();
        receiver.try_iter().map(path_of).collect()
    }

    #[test]
    fn a_short_process_is_never_busy() {
        assert!(reported(39, &[&["/app"]]).is_empty());
        assert_eq!(reported(400, &[&["/app"]]), ["/app"]);
    }

    #[test]
    fn a_library_counts_while_it_calls_the_c_library_which_itself_needs_half_of_the_samples() {
        let waits: &[&str] = &["/libc.so.6", "/libwork.so", "/app", "/libc.so.6"];
        let computes: &[&str] = &["/app", "/libc.so.6"];
        assert_eq!(
            reported(400, &[waits, computes, computes]),
            ["/libwork.so", "/app"]
        );
        assert_eq!(
            reported(400, &[waits]),
            ["/libc.so.6", "/libwork.so", "/app"]
        );
    }

    #[test]
    fn a_library_that_is_seldom_sampled_is_not_busy() {
        let mut stacks: Vec<&[&str]> = vec![&["/app"]; 99];
        stacks.push(&["/librare.so", "/app"]);
        assert_eq!(reported(10_000, &stacks), ["/app"]);
    }
}
