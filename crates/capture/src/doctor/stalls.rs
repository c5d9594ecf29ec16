//! `taillight doctor`'s check of how often the machine stalls a busy thread.
//!
//! The thread only reads the clock, so a gap between two readings is time that was taken from it:
//! by an interrupt, another task, firmware or the hypervisor.

use taillight_builder::clock::now_ns;

use super::finding::Finding;

const SPIN_NS: u64 = 1_000_000_000;
/// A gap of this length or more counts as a stall.
const MIN_STALL_NS: u64 = 10_000;
/// One stall of this length fails the check.
const HARMFUL_STALL_NS: u64 = 100_000;

pub fn measure() -> Finding {
    let mut stalls = 0;
    let mut longest_ns = 0;
    let mut stalled_ns = 0;
    let began_ns = now_ns();
    let mut previous_ns = began_ns;
    while previous_ns - began_ns < SPIN_NS {
        let reading_ns = now_ns();
        let gap_ns = reading_ns - previous_ns;
        previous_ns = reading_ns;
        if gap_ns >= MIN_STALL_NS {
            stalls += 1;
            longest_ns = longest_ns.max(gap_ns);
            stalled_ns += gap_ns;
        }
    }
    let percent = 100.0 * stalled_ns as f64 / (previous_ns - began_ns) as f64;
    let finding = format!(
        "a spinning thread was stopped {stalls} times for 10 µs or more in a second: {percent:.2}% of its time, and {} µs at worst",
        longest_ns / 1000
    );
    if longest_ns < HARMFUL_STALL_NS {
        return Finding::good("stalls", finding);
    }
    Finding::limited(
        "stalls",
        finding,
        "sudo chrt -f 1 taskset -c CPU COMMAND  # on an isolated core. What remains is firmware or the hypervisor",
    )
}
