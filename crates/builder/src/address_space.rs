//! Which code lies at which address of a process.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use taillight_recording::ModuleId;

use crate::modules::{ModuleFile, ModuleFiles};
use crate::procfs;

pub enum Code {
    File {
        file: Arc<ModuleFile>,
        bias: u64,
        module: OnceLock<ModuleId>,
    },
    /// With the paths at which its `perf-PID.map` may be.
    Generated(Arc<[PathBuf; 2]>),
}

/// Each mapping's end and code, by its start.
#[derive(Clone, Default)]
pub struct AddressSpace(BTreeMap<u64, (u64, Arc<Code>)>);

impl AddressSpace {
    pub fn of_running(pid: u32, files: &ModuleFiles) -> Self {
        let mut space = Self::default();
        for mapping in taillight_symbols::code_of(pid) {
            space.map(
                pid,
                mapping.addresses,
                mapping.offset,
                &mapping.path,
                &[],
                files,
            );
        }
        space
    }

    pub fn map(
        &mut self,
        pid: u32,
        addresses: Range<u64>,
        offset: u64,
        path: &[u8],
        build_id: &[u8],
        files: &ModuleFiles,
    ) {
        let is_file = path.starts_with(b"/")
            && ![&b"//"[..], b"/memfd:", b"/dev/zero", b"/SYSV"]
                .iter()
                .any(|it| path.starts_with(it));
        let file = match path {
            b"[vdso]" => files.vdso(),
            _ => is_file.then(|| {
                files.open(
                    pid,
                    Path::new(OsStr::from_bytes(path)),
                    build_id,
                    Some(&addresses),
                )
            }),
        };
        let code = match file {
            Some(file) => {
                let bias = file
                    .binary
                    .as_ref()
                    .ok()
                    .and_then(|binary| binary.bias(&addresses, offset));
                Code::File {
                    bias: bias.unwrap_or(addresses.start.wrapping_sub(offset)),
                    file,
                    module: OnceLock::new(),
                }
            }
            None => generated(pid),
        };
        // What it covers of older mappings is gone. The rest of them stays.
        let overlapped = self
            .0
            .range(..addresses.end)
            .rev()
            .take_while(|(_, (end, _))| *end > addresses.start);
        for (start, (end, old)) in overlapped
            .map(|(&start, rest)| (start, rest.clone()))
            .collect::<Vec<_>>()
        {
            self.0.remove(&start);
            let rests = [start..addresses.start, addresses.end..end]
                .into_iter()
                .filter(|rest| !rest.is_empty());
            self.0
                .extend(rests.map(|rest| (rest.start, (rest.end, old.clone()))));
        }
        self.0
            .insert(addresses.start, (addresses.end, Arc::new(code)));
    }

    #[inline]
    pub fn find(&self, address: u64) -> Option<&Code> {
        self.mapping_at(address).map(|it| it.1)
    }

    #[inline]
    pub fn mapping_at(&self, address: u64) -> Option<(Range<u64>, &Code)> {
        let (&start, (end, code)) = self.0.range(..=address).next_back()?;
        (address < *end).then_some((start..*end, code))
    }

    pub fn files(&self) -> impl Iterator<Item = &Arc<ModuleFile>> {
        self.0.values().filter_map(|(_, code)| {
            if let Code::File { file, .. } = &**code {
                Some(file)
            } else {
                None
            }
        })
    }
}

/// The files whose code a running process has mapped.
pub fn files_of(pid: u32, files: &ModuleFiles) -> Vec<Arc<ModuleFile>> {
    AddressSpace::of_running(pid, files)
        .files()
        .cloned()
        .collect()
}

fn generated(pid: u32) -> Code {
    let name = format!("tmp/perf-{}.map", procfs::fact(pid, "NSpid").unwrap_or(pid));
    Code::Generated(Arc::new([
        format!("/proc/{pid}/root/{name}").into(),
        format!("/tmp/perf-{pid}.map").into(),
    ]))
}
