//! A labelled line on how far to trust a report or a page, such as "Ran  1.20 s, exit status 0".

use serde::{Serialize, Serializer};

/// When the first screen of `report` shows a fact. The page shows them all.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shown {
    Always,
    IfThereIsRoom,
    /// With `--top`, which lifts the limit on lines.
    OnRequest,
}

/// A labelled line of a report. A fact with an empty label continues the previous one.
pub struct Fact {
    pub label: &'static str,
    pub text: String,
    pub shown: Shown,
}

impl Fact {
    pub fn new(label: &'static str, text: String) -> Self {
        Self {
            label,
            text,
            shown: Shown::Always,
        }
    }

    pub fn shown(self, shown: Shown) -> Self {
        Self { shown, ..self }
    }
}

/// The page's script reads a fact as an array.
impl Serialize for Fact {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.label, &self.text).serialize(serializer)
    }
}
