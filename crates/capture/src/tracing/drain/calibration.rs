//! Measures what hooks cost on one thread.
//!
//! Now and then the runtime makes a round of [`CALIBRATION_CALLS`] calls to an empty function. The
//! gaps between those calls' records are the hooks' own time.
//!
//! The runtime is Taillight's library inside the target.

use taillight_recording::{HookCost, Ticks};
use taillight_runtime::abi::CALIBRATION_CALLS;

/// The estimate is a moving average over about this many rounds.
const AVERAGED_ROUNDS: u32 = 6;

/// One thread's running estimate of the hooks' cost.
#[derive(Clone, Default)]
pub struct Calibration {
    last_record: Ticks,
    /// This round's gaps from an entry to its exit, in ticks.
    inside_gaps: Vec<u64>,
    /// This round's gaps from an exit to the next entry, in ticks.
    between_gaps: Vec<u64>,
    /// Completed rounds, up to [`AVERAGED_ROUNDS`].
    rounds: u32,
    /// The estimated time from a call's entry to its exit.
    inside_ticks: f64,
    /// The estimated time from one call's entry to the next call's entry.
    call_ticks: f64,
}

impl Calibration {
    /// Takes the entry of an empty call.
    pub fn enter(&mut self, time: Ticks) {
        if !self.inside_gaps.is_empty() && self.between_gaps.len() < CALIBRATION_CALLS {
            self.between_gaps
                .push(time.0.wrapping_sub(self.last_record.0));
        }
        self.last_record = time;
    }

    /// Takes the exit of an empty call. Returns whether that completed a round, and so changed the cost.
    pub fn exit(&mut self, time: Ticks) -> bool {
        self.inside_gaps
            .push(time.0.wrapping_sub(self.last_record.0));
        self.last_record = time;
        if self.inside_gaps.len() < CALIBRATION_CALLS {
            return false;
        }
        let inside = take_trimmed_mean(&mut self.inside_gaps);
        let between = take_trimmed_mean(&mut self.between_gaps);
        self.rounds = AVERAGED_ROUNDS.min(self.rounds + 1);
        self.inside_ticks += (inside - self.inside_ticks) / f64::from(self.rounds);
        self.call_ticks += (inside + between - self.call_ticks) / f64::from(self.rounds);
        true
    }

    /// The current estimate.
    pub fn cost(&self, ns_per_tick: f64) -> HookCost {
        let picoseconds = |ticks: f64| (ticks * ns_per_tick * 1000.0).round() as u32;
        HookCost {
            call_ps: picoseconds(self.call_ticks),
            inside_ps: picoseconds(self.inside_ticks),
        }
    }
}

/// Empties `gaps`, and returns their mean. A gap of over twice the upper quartile is left out,
/// because an interrupt or a cold cache stretched it.
///
/// Some cycle counters advance in steps as long as a gap, so neither the minimum nor the median would do.
fn take_trimmed_mean(gaps: &mut Vec<u64>) -> f64 {
    gaps.sort_unstable();
    let upper_quartile = gaps.get(gaps.len() * 3 / 4);
    let limit = upper_quartile.map_or(0, |gap| gap.saturating_mul(2).max(1));
    gaps.retain(|&gap| gap <= limit);
    let count = gaps.len().max(1);
    gaps.drain(..).map(|gap| gap as f64).sum::<f64>() / count as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interrupt_in_a_round_does_not_raise_the_cost() {
        let mut calibration = Calibration::default();
        let mut time = 0;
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
