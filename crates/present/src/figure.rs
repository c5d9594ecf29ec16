//! One figure as people read it, with its range and its marks.
//!
//! A figure is worded here and nowhere else. Text tables print its words, and the page embeds the same
//! words with a number to sort by.

use std::fmt;

use serde::{Serialize, Serializer};

use crate::units;

/// A number with its unit, or a word in a table's cell.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Figure {
    /// What it is sorted by. For a range, the lower end.
    value: Option<f64>,
    text: String,
    is_range: bool,
}

/// A symbol beside a name that qualifies the figures of that name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Mark {
    pub symbol: char,
    pub meaning: &'static str,
}

impl Figure {
    /// A number that is written as `text`.
    pub fn new(value: f64, text: String) -> Self {
        Self {
            value: Some(value),
            text,
            is_range: false,
        }
    }

    /// A cell that has no number.
    pub fn words(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            ..Self::default()
        }
    }

    /// For a figure that does not apply. A column of these is dropped.
    pub fn blank() -> Self {
        Self::default()
    }

    /// A dash if the value was not measured.
    pub fn measured<T>(value: Option<T>, figure: impl FnOnce(T) -> Self) -> Self {
        value.map_or_else(|| Self::words("-"), figure)
    }

    pub fn duration(ns: f64) -> Self {
        Self::new(ns, units::duration(ns))
    }

    pub fn whole_ns(ns: u64) -> Self {
        Self::duration(ns as f64)
    }

    /// A duration without the hooks' cost, or where that cost matters the range up to the `raw` one.
    pub fn estimate(corrected: f64, raw: f64) -> Self {
        Self {
            is_range: units::is_range(corrected, raw),
            ..Self::new(corrected, units::estimate(corrected, raw))
        }
    }

    pub fn count(count: u64) -> Self {
        Self::new(count as f64, units::count(count))
    }

    /// `share` is from 0 to 1.
    pub fn share(share: f64) -> Self {
        Self::new(share, units::percent(share))
    }

    /// Marks the figure as a lower bound.
    pub fn at_least(mut self) -> Self {
        self.text.insert(0, '≥');
        self
    }

    /// Marks the figure as inferred, and not counted.
    pub fn about(mut self) -> Self {
        self.text.insert(0, '~');
        self
    }

    pub fn is_blank(&self) -> bool {
        self.text.is_empty()
    }

    pub fn is_range(&self) -> bool {
        self.is_range
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.text)
    }
}

/// The page's script reads a figure as its text, and then its number if it has one.
impl Serialize for Figure {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        /// From here up a fraction does not affect the order, and leaving it out keeps the page small.
        const WHOLE_FROM: f64 = 1000.0;
        let text = crate::printable(&self.text);
        match self.value {
            None => [text].serialize(serializer),
            Some(value) if value >= WHOLE_FROM => (text, value as u64).serialize(serializer),
            Some(value) => (text, value as f32).serialize(serializer),
        }
    }
}
