//! Keeps those of a thread's waits that slept, if they are few. A busy thread makes far more system calls
//! that do not sleep, and a pass that needs only sleeps is then spared reading them all again.

use taillight_recording::TimeRange;

use super::follower::{Sleep, Wait};

struct KeptWait {
    wait: Wait,
    sleeps: Box<[Sleep]>,
}

/// All of one thread's waits that slept or that follow a gap, in order.
pub struct SleepingWaits {
    kept: Vec<KeptWait>,
    /// How many more sleeps and gaps may be kept.
    room: usize,
}

impl SleepingWaits {
    pub fn with_room(room: usize) -> Self {
        Self {
            kept: Vec::new(),
            room,
        }
    }

    /// Takes the thread's next wait. `None` if there is no room for it.
    #[inline]
    pub fn add(&mut self, wait: &Wait, sleeps: &[Sleep]) -> Option<()> {
        if !sleeps.is_empty() || wait.gap_before.is_some() {
            self.room = self.room.checked_sub(sleeps.len().max(1))?;
            self.kept.push(KeptWait {
                wait: *wait,
                sleeps: sleeps.into(),
            });
        }
        Some(())
    }

    /// Passes on the waits that touch `range`, or whose gaps do.
    pub fn read(&self, range: TimeRange, mut each: impl FnMut(&Wait, &[Sleep])) {
        let first = (self.kept).partition_point(|kept| kept.wait.time.to < range.from);
        for KeptWait { wait, sleeps } in &self.kept[first..] {
            // A sleep may seem to begin just before its call.
            let sleep = sleeps.first().map(|sleep| sleep.time);
            let mut times = [Some(wait.time), wait.gap_before, sleep]
                .into_iter()
                .flatten();
            if times.all(|time| time.from > range.to) {
                return;
            }
            each(wait, sleeps);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(waits: &mut SleepingWaits, from: u64, has_slept: bool) -> Option<()> {
        let time = TimeRange { from, to: from + 5 };
        let wait = Wait {
            time,
            ..Wait::default()
        };
        let sleep = has_slept.then_some(Sleep {
            time,
            waker: None,
            next_cpu: None,
        });
        waits.add(&wait, sleep.as_slice())
    }

    #[test]
    fn only_waits_that_slept_take_room_and_are_read_back() {
        let mut waits = SleepingWaits::with_room(4);
        for from in (0..80).step_by(10) {
            assert_eq!(add(&mut waits, from, from % 20 == 0), Some(()));
        }
        let mut read = Vec::new();
        waits.read(TimeRange { from: 25, to: 59 }, |wait, _| {
            read.push(wait.time.from)
        });
        assert_eq!(read, [20, 40]);
        assert_eq!(add(&mut waits, 80, true), None);
    }
}
