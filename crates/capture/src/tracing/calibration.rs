//! Works out what hooks cost, from the bursts of empty calls that each thread makes now and then.

use taillight_recording::{HookCost, Ticks};
use taillight_runtime::abi::CALIBRATION_CALLS;

/// The estimate follows about this many recent bursts.
const MEMORY: u32 = 6;

#[derive(Clone, Default)]
pub struct Calibration {
    last: Ticks,
    /// This burst's gaps from entry to exit, and from exit to the next entry.
    inside: Vec<u64>,
    between: Vec<u64>,
    bursts: u32,
    inside_ticks: f64,
    call_ticks: f64,
}

impl Calibration {
    pub fn enter(&mut self, time: Ticks) {
        if !self.inside.is_empty() && self.between.len() < CALIBRATION_CALLS {
            self.between.push(time.0.wrapping_sub(self.last.0));
        }
        self.last = time;
    }

    /// Returns whether that completed a burst.
    pub fn exit(&mut self, time: Ticks) -> bool {
        self.inside.push(time.0.wrapping_sub(self.last.0));
        self.last = time;
        if self.inside.len() < CALIBRATION_CALLS {
            return false;
        }
        let (inside, between) = (
            undisturbed_mean(&mut self.inside),
            undisturbed_mean(&mut self.between),
        );
        self.bursts = MEMORY.min(self.bursts + 1);
        self.inside_ticks += (inside - self.inside_ticks) / f64::from(self.bursts);
        self.call_ticks += (inside + between - self.call_ticks) / f64::from(self.bursts);
        true
    }

    pub fn cost(&self, ns_per_tick: f64) -> HookCost {
        let ps = |ticks: f64| (ticks * ns_per_tick * 1000.0).round() as u32;
        HookCost {
            call_ps: ps(self.call_ticks),
            inside_ps: ps(self.inside_ticks),
        }
    }
}

/// Empties `gaps`, and returns their mean without those that an interrupt or a cold cache stretched.
///
/// Some counters advance in steps as long as a gap, so neither the least nor the median would do.
fn undisturbed_mean(gaps: &mut Vec<u64>) -> f64 {
    gaps.sort_unstable();
    let limit = gaps
        .get(gaps.len() * 3 / 4)
        .map_or(0, |gap| gap.saturating_mul(2).max(1));
    gaps.retain(|&gap| gap <= limit);
    let count = gaps.len().max(1);
    gaps.drain(..).map(|gap| gap as f64).sum::<f64>() / count as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interrupt_in_a_burst_does_not_raise_the_cost() {
        let (mut calibration, mut time) = (Calibration::default(), 0);
        for call in 0..CALIBRATION_CALLS {
            time += 30;
            calibration.enter(Ticks(time));
            time += if call == 7 { 50_000 } else { 20 };
            assert_eq!(calibration.exit(Ticks(time)), call == CALIBRATION_CALLS - 1);
        }
        assert_eq!(
            calibration.cost(0.5),
            HookCost {
                call_ps: 25_000,
                inside_ps: 10_000
            }
        );
    }
}
