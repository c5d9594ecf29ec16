//! The passes that group calls by one of their values.
//!
//! There may be millions of distinct values, and only some can have a group. Giving groups to the first
//! that come would let each batch choose differently, and so split one value's calls between its group
//! and the rest. So [`CommonValues`] reads the calls once to choose, and [`DurationsByValue`] reads
//! them again to fill the groups exactly.

use std::cmp::Reverse;
use std::fmt;

use rustc_hash::FxHashMap;
use taillight_recording::Value;

use super::pass::{Call, CallPass};
use crate::dataset::catalog::Symbol;
use crate::stats::timing::Durations;

/// When one function has twice this many values, the rarer half is forgotten.
pub const MOST_GROUPS: usize = 4096;

/// A [`Value`] that owns its text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum OwnedValue {
    Number(i128),
    Address(u64),
    Text(Box<[u8]>),
    Unreadable,
}

impl From<Value<'_>> for OwnedValue {
    fn from(value: Value) -> Self {
        match value {
            Value::Signed(number) => Self::Number(number.into()),
            Value::Unsigned(number) => Self::Number(number.into()),
            Value::Address(address) => Self::Address(address),
            Value::Text(text) => Self::Text(text.into()),
            Value::Unreadable => Self::Unreadable,
        }
    }
}

impl fmt::Display for OwnedValue {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(out),
            Self::Address(address) => Value::Address(*address).fmt(out),
            Self::Text(text) => Value::Text(text).fmt(out),
            Self::Unreadable => Value::Unreadable.fmt(out),
        }
    }
}

/// What is summed up of one function's whole calls.
pub trait ValueTally: Clone + Send + Sync {
    /// `value` is `None` if the call has none of the wanted name.
    fn add(&mut self, call: &Call, value: Option<OwnedValue>);

    fn merge(&mut self, later: Self);
}

/// Gives each whole call of some functions, with its value of one name, to that function's tally.
#[derive(Clone)]
pub struct ValuePass<T> {
    pub name: Symbol,
    /// Other functions are ignored.
    pub tallies: FxHashMap<Symbol, T>,
}

impl<T: ValueTally> CallPass for ValuePass<T> {
    type Frame = Option<OwnedValue>;
    type Suspended = Option<OwnedValue>;

    fn enter(&mut self, _: Symbol, _: Option<&Self::Frame>) -> Self::Frame {
        None
    }

    fn value(&mut self, name: Symbol, value: Value, frame: &mut Self::Frame) {
        if name == self.name {
            *frame = Some(value.into());
        }
    }

    fn leave(&mut self, call: &Call, frame: Self::Frame, _: Option<&mut Self::Frame>) {
        if call.is_whole()
            && let Some(tally) = self.tallies.get_mut(&call.symbol)
        {
            tally.add(call, frame);
        }
    }

    fn suspend(&mut self, frame: Self::Frame) -> Self::Suspended {
        frame
    }

    fn resume(&mut self, frame: &mut Self::Frame, later: Self::Suspended) {
        if later.is_some() {
            *frame = later;
        }
    }

    fn merge(&mut self, later: Self) {
        for (symbol, later) in later.tallies {
            if let Some(tally) = self.tallies.get_mut(&symbol) {
                tally.merge(later);
            }
        }
    }
}

/// About how often each of the commoner values came.
#[derive(Clone, Default)]
pub struct CommonValues {
    /// The calls that have a value.
    pub calls: u64,
    counts: FxHashMap<OwnedValue, u64>,
}

impl CommonValues {
    fn count(&mut self, value: OwnedValue, calls: u64) {
        *self.counts.entry(value).or_default() += calls;
        if self.counts.len() == 2 * MOST_GROUPS {
            self.keep_commonest(MOST_GROUPS);
        }
    }

    fn keep_commonest(&mut self, most: usize) {
        if self.counts.len() > most {
            let mut counts = Vec::from_iter(self.counts.drain());
            counts.select_nth_unstable_by(most, |(a, a_calls), (b, b_calls)| {
                (Reverse(a_calls), a).cmp(&(Reverse(b_calls), b))
            });
            counts.truncate(most);
            self.counts.extend(counts);
        }
    }

    /// Empty groups for the `most` commonest values.
    pub fn into_groups(mut self, most: usize) -> DurationsByValue {
        self.keep_commonest(most.min(MOST_GROUPS));
        let groups = self
            .counts
            .into_keys()
            .map(|value| (value, Durations::default()));
        DurationsByValue {
            groups: groups.collect(),
            ..DurationsByValue::default()
        }
    }
}

impl ValueTally for CommonValues {
    fn add(&mut self, _: &Call, value: Option<OwnedValue>) {
        if let Some(value) = value {
            self.calls += 1;
            self.count(value, 1);
        }
    }

    fn merge(&mut self, later: Self) {
        self.calls += later.calls;
        for (value, calls) in later.counts {
            self.count(value, calls);
        }
    }
}

/// The durations of one function's calls, in groups that were chosen beforehand.
#[derive(Clone, Default)]
pub struct DurationsByValue {
    pub groups: FxHashMap<OwnedValue, Durations>,
    /// Calls whose values have no group.
    pub other: Durations,
    /// Calls with no value.
    pub without: Durations,
}

impl ValueTally for DurationsByValue {
    fn add(&mut self, call: &Call, value: Option<OwnedValue>) {
        let group = match value {
            Some(value) => self.groups.get_mut(&value).unwrap_or(&mut self.other),
            None => &mut self.without,
        };
        group.add(call.ns, call.raw_ns);
    }

    fn merge(&mut self, later: Self) {
        self.other.merge(&later.other);
        self.without.merge(&later.without);
        for (value, durations) in later.groups {
            self.groups.entry(value).or_default().merge(&durations);
        }
    }
}
