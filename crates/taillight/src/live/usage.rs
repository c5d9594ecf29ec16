//! Measures what the `top` process takes, over all its threads.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use taillight_present::views::top::Usage;

pub struct UsageMeter {
    last_read: Instant,
    last_cpu_time: Duration,
}

impl UsageMeter {
    pub fn start() -> Self {
        Self {
            last_read: Instant::now(),
            last_cpu_time: cpu_time(),
        }
    }

    /// The CPU use since the previous reading, and the resident memory now.
    pub fn read(&mut self) -> Usage {
        let before = std::mem::replace(self, Self::start());
        let used = self.last_cpu_time.saturating_sub(before.last_cpu_time);
        let passed = (self.last_read - before.last_read).max(Duration::from_nanos(1));
        Usage {
            cpu_share: used.div_duration_f64(passed),
            memory_bytes: resident_bytes(),
        }
    }
}

fn cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default()
}

fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let size = status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:"))?;
    let kilobytes: u64 = size.split_whitespace().next()?.parse().ok()?;
    Some(kilobytes << 10)
}
