//! Reads sysfs and procfs for a machine's CPUs and performance monitoring units (PMUs), and encodes
//! events by a PMU's format files.

use std::fs;
use std::path::{Path, PathBuf};

use crate::code::Code;

/// sysfs's names for the words of [`Code::config`].
const CONFIG_FIELDS: [&str; 3] = ["config", "config1", "config2"];

/// A machine's `sys` and `proc` folders. Tests give a fake root.
pub struct Machine {
    root: PathBuf,
}

/// A folder in `/sys/bus/event_source/devices`.
pub(crate) struct Pmu {
    pub name: String,
    folder: PathBuf,
}

/// The CPUs in a list such as `0-3,8`.
pub fn cpu_list(text: &str) -> Vec<u32> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse::<u32>().ok()?..=last.parse().ok()?)
    };
    text.trim().split(',').filter_map(range).flatten().collect()
}

fn read_trimmed(path: &Path) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

fn file_names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    names.sort();
    names
}

impl Machine {
    pub fn at(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    /// The machine that this process runs on.
    pub fn this() -> Self {
        Self::at("/")
    }

    /// The trimmed text of a file. `path` is relative to the root.
    pub fn read(&self, path: &str) -> Option<String> {
        read_trimmed(&self.root.join(path))
    }

    pub fn number(&self, path: &str) -> Option<i64> {
        self.read(path)?.parse().ok()
    }

    /// The names in a folder, sorted.
    pub fn list(&self, path: &str) -> Vec<String> {
        file_names(&self.root.join(path))
    }

    pub fn online_cpus(&self) -> Vec<u32> {
        cpu_list(
            &self
                .read("sys/devices/system/cpu/online")
                .unwrap_or_default(),
        )
    }

    /// The CPUs of the cpuset of process `pid`, which no change of affinity can leave.
    pub fn cpuset_cpus(&self, pid: u32) -> Option<Vec<u32>> {
        let cgroup = self.read(&format!("proc/{pid}/cpuset"))?;
        let version_2 = format!("sys/fs/cgroup{cgroup}/cpuset.cpus.effective");
        let version_1 = format!("sys/fs/cgroup/cpuset{cgroup}/cpuset.effective_cpus");
        let list = self.read(&version_2).or_else(|| self.read(&version_1))?;
        Some(cpu_list(&list)).filter(|cpus| !cpus.is_empty())
    }

    /// The value of `kernel.perf_event_paranoid`.
    pub fn perf_event_paranoid(&self) -> Option<i64> {
        self.number("proc/sys/kernel/perf_event_paranoid")
    }

    /// The value of the first line of `/proc/cpuinfo` with this key.
    pub fn cpuinfo_field(&self, key: &str) -> Option<String> {
        let text = self.read("proc/cpuinfo")?;
        let mut lines = text.lines().filter_map(|line| line.split_once(':'));
        let (_, value) = lines.find(|(name, _)| name.trim() == key)?;
        Some(value.trim().into())
    }

    pub(crate) fn pmus(&self) -> Vec<Pmu> {
        let devices = self.root.join("sys/bus/event_source/devices");
        file_names(&devices)
            .into_iter()
            .map(|name| Pmu {
                folder: devices.join(&name),
                name,
            })
            .collect()
    }

    /// The PMUs inside the cores. A hybrid processor has one for each kind of core.
    pub(crate) fn core_pmus(&self) -> Vec<Pmu> {
        self.pmus()
            .into_iter()
            .filter(|pmu| pmu.name == "cpu" || pmu.read("cpus").is_some())
            .collect()
    }

    pub fn core_pmu_names(&self) -> Vec<String> {
        self.core_pmus().into_iter().map(|pmu| pmu.name).collect()
    }

    /// A tracepoint's id, if tracefs is mounted and readable.
    pub(crate) fn tracepoint(&self, group: &str, name: &str) -> Option<u64> {
        let id = |folder| self.number(&format!("sys/kernel/{folder}/events/{group}/{name}/id"));
        id("tracing")
            .or_else(|| id("debug/tracing"))
            .map(|id| id as u64)
    }
}

impl Pmu {
    fn read(&self, file: &str) -> Option<String> {
        read_trimmed(&self.folder.join(file))
    }

    /// A code with this PMU's type and CPUs, and a config of zero.
    pub fn code(&self) -> Code {
        let kind = self
            .read("type")
            .and_then(|text| text.parse().ok())
            .unwrap_or(u32::MAX);
        Code {
            kind,
            config: [0; 3],
            cpus: self.read("cpus").map(|list| cpu_list(&list)),
        }
    }

    /// Whether the PMU counts for a whole socket, and not for a thread.
    pub fn is_uncore(&self) -> bool {
        self.read("cpumask").is_some()
    }

    /// Whether the PMU is that of Intel's E-cores or Atom cores, which number their events in their
    /// own way. The kernel names it after their design, from Silvermont to Crestmont and beyond.
    pub fn is_of_e_cores(&self) -> bool {
        let design = self.read("caps/pmu_name").unwrap_or_default();
        self.name == "cpu_atom" || design.contains("mont")
    }

    pub fn event_names(&self) -> Vec<String> {
        let mut names = file_names(&self.folder.join("events"));
        // Beside each event are its `.unit` and `.scale`.
        names.retain(|name| !name.contains('.'));
        names
    }

    /// Encodes a list such as `event=0x3c,umask=1,edge`, in which an event's name stands for its own terms.
    pub fn encode(&self, terms: &str) -> Result<Code, String> {
        let mut code = self.code();
        for term in terms
            .split(',')
            .map(str::trim)
            .filter(|term| !term.is_empty())
        {
            let known = self
                .event_names()
                .into_iter()
                .find(|name| name.eq_ignore_ascii_case(term));
            let expanded = known.and_then(|name| self.read(&format!("events/{name}")));
            for term in expanded.as_deref().unwrap_or(term).split(',') {
                self.set(term, &mut code)?;
            }
        }
        Ok(code)
    }

    /// Puts one `key=value` term in the bits of `code` that the PMU's format gives for the key.
    fn set(&self, term: &str, code: &mut Code) -> Result<(), String> {
        let (key, text) = term.split_once('=').unwrap_or((term, "1"));
        let value = text
            .strip_prefix("0x")
            .map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16));
        let mut value = value.map_err(|_| format!("{key} needs a number, not {text}"))?;
        let format = if CONFIG_FIELDS.contains(&key) {
            Some(format!("{key}:0-63"))
        } else {
            self.read(&format!("format/{key}"))
        };
        let Some(format) = format else {
            return Err(format!(
                "{} has no event or term {key}. Its terms are {}",
                self.name,
                file_names(&self.folder.join("format")).join(", ")
            ));
        };
        // As in `config:0-7,32-35`: the value's low bits fill the first range.
        let (field, bits) = format.split_once(':').unwrap_or_default();
        let Some(index) = CONFIG_FIELDS.iter().position(|&name| name == field) else {
            return Err(format!("{key} is in {field}, which Taillight cannot set"));
        };
        let config = &mut code.config[index];
        // A list of bits has the syntax of a list of CPUs.
        for bit in cpu_list(bits).into_iter().filter(|&bit| bit < u64::BITS) {
            *config = *config & !(1 << bit) | (value & 1) << bit;
            value >>= 1;
        }
        if value == 0 {
            Ok(())
        } else {
            Err(format!("{text} does not fit in {key}"))
        }
    }
}
