//! A value that remembers what it was in each epoch.
//!
//! A process starts a new epoch whenever the recorder changes what it traces. A ring may be read
//! long after later epochs have begun, so its records need the settings of their own epoch.

/// A value and its history, by epoch.
#[derive(Clone, Default)]
pub struct Versioned<T> {
    latest: T,
    /// The first epoch in which `latest` holds.
    latest_since: u32,
    /// Oldest first.
    history: Vec<PastValue<T>>,
}

#[derive(Clone)]
struct PastValue<T> {
    value: T,
    /// The first epoch in which the value no longer held.
    replaced_in: u32,
}

impl<T: Copy + PartialEq> Versioned<T> {
    pub fn new(value: T) -> Self {
        Self {
            latest: value,
            latest_since: 0,
            history: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn latest(&self) -> T {
        self.latest
    }

    /// The value in `epoch`.
    #[inline(always)]
    pub fn at(&self, epoch: u32) -> T {
        if epoch >= self.latest_since {
            self.latest
        } else {
            self.past_value_at(epoch)
        }
    }

    #[inline(never)]
    fn past_value_at(&self, epoch: u32) -> T {
        let index = self
            .history
            .partition_point(|past| past.replaced_in <= epoch);
        self.history[index].value
    }

    /// Whether the value was `value` in any epoch from `first` to `last`, inclusive.
    pub fn was_ever(&self, value: T, first: u32, last: u32) -> bool {
        let mut changes = self.history.iter().map(|past| past.replaced_in);
        self.at(first) == value
            || changes.any(|epoch| first < epoch && epoch <= last && self.at(epoch) == value)
    }

    /// Sets the value from `epoch` on. Epochs must not decrease from call to call.
    pub fn set(&mut self, value: T, epoch: u32) {
        if value != self.latest {
            self.history.push(PastValue {
                value: self.latest,
                replaced_in: epoch,
            });
            self.latest = value;
            self.latest_since = epoch;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_that_was_slept_through_is_remembered() {
        let mut muted = Versioned::new(false);
        muted.set(true, 3);
        muted.set(false, 7);
        assert_eq!(
            [2, 3, 6, 7].map(|epoch| muted.at(epoch)),
            [false, true, true, false]
        );
        assert!(!muted.was_ever(true, 0, 2));
        assert!(muted.was_ever(true, 2, 8));
        assert!(muted.was_ever(true, 6, 8));
        assert!(!muted.was_ever(true, 7, 9));
    }
}
