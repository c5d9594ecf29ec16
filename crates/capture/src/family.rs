//! The running processes that `record -p` attaches to: those that the user named, and their descendants.

use taillight_builder::procfs;

/// Empty if the recorder launches its target.
pub struct Family {
    /// As the user gave them. Each is a pid, or the tid of any thread of a process.
    pub named: Vec<u32>,
    /// As they were before the recording began. Later ones inherit from their parents.
    pub descendants: Vec<u32>,
}

impl Family {
    pub fn of(named: &[u32]) -> Self {
        let pids: Vec<u32> = (named.iter())
            .filter_map(|&id| procfs::status_number(id, "Tgid"))
            .collect();
        let mut descendants = Vec::new();
        if !pids.is_empty() {
            descendants = procfs::descendants(&pids);
            descendants.retain(|&pid| procfs::is_alive(pid));
        }
        Self {
            named: named.to_vec(),
            descendants,
        }
    }

    pub fn all(&self) -> Vec<u32> {
        [&self.named[..], &self.descendants].concat()
    }
}
