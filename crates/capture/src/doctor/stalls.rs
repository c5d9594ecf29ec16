//! How often the machine stops a thread that only reads the clock.

use crate::doctor::finding::Finding;

use super::{good, limited};
use taillight_builder::clock::now_ns;

const LENGTH_NS: u64 = 1_000_000_000;
const NOTICED_NS: u64 = 10_000;
const HARMFUL_NS: u64 = 100_000;

pub fn measure() -> Finding {
    let began = now_ns();
    let (mut last, mut count, mut longest, mut total) = (began, 0, 0, 0);
    while last - began < LENGTH_NS {
        let now = now_ns();
        let gap = now - std::mem::replace(&mut last, now);
        if gap >= NOTICED_NS {
            (count, longest, total) = (count + 1, longest.max(gap), total + gap);
        }
    }
    let share = 100.0 * total as f64 / (last - began) as f64;
    let finding = format!(
        "a spinning thread was stopped {count} times for 10 µs or more in a second: {share:.2}% of its time, and {} µs at worst",
        longest / 1000
    );
    if longest < HARMFUL_NS {
        good("stalls", finding)
    } else {
        limited(
            "stalls",
            finding,
            "sudo chrt -f 1 taskset -c CPU COMMAND  # on an isolated core. What remains is firmware or the hypervisor",
        )
    }
}
