//! A value that changes at epochs. A ring may be read long after later epochs have begun.

#[derive(Clone, Default)]
pub struct Staged<T> {
    pub latest: T,
    since: u32,
    /// Each earlier value, with the epoch that ended it.
    earlier: Vec<(u32, T)>,
}

impl<T: Copy + PartialEq> Staged<T> {
    pub fn new(value: T) -> Self {
        Self {
            latest: value,
            since: 0,
            earlier: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn at(&self, epoch: u32) -> T {
        if epoch >= self.since {
            self.latest
        } else {
            self.earlier_at(epoch)
        }
    }

    #[inline(never)]
    fn earlier_at(&self, epoch: u32) -> T {
        self.earlier[self.earlier.partition_point(|it| it.0 <= epoch)].1
    }

    /// Whether it had `value` at any time from the start of epoch `from` to the end of epoch `to`.
    pub fn was(&self, value: T, from: u32, to: u32) -> bool {
        let ends = self
            .earlier
            .iter()
            .map(|it| it.0)
            .filter(|&end| from < end && end <= to);
        [from]
            .into_iter()
            .chain(ends)
            .any(|epoch| self.at(epoch) == value)
    }

    pub fn change(&mut self, value: T, epoch: u32) {
        if value != self.latest {
            self.earlier.push((epoch, self.latest));
            (self.latest, self.since) = (value, epoch);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_that_was_slept_through_is_remembered() {
        let mut muted = Staged::new(false);
        muted.change(true, 3);
        muted.change(false, 7);
        assert_eq!(
            [2, 3, 6, 7].map(|epoch| muted.at(epoch)),
            [false, true, true, false]
        );
        assert_eq!(
            [(0, 2), (2, 8), (6, 8), (7, 9)].map(|(from, to)| muted.was(true, from, to)),
            [false, true, true, false]
        );
    }
}
