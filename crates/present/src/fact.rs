//! A labelled line at the top of a report or a page, such as "Ran  1.20 s, exit status 0".

use serde::{Serialize, Serializer};

/// A labelled line of a report. A fact with an empty label continues the previous one.
pub struct Fact {
    pub label: &'static str,
    pub text: String,
}

impl Fact {
    pub fn new(label: &'static str, text: String) -> Self {
        Self { label, text }
    }
}

/// The page's script reads a fact as an array.
impl Serialize for Fact {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.label, &self.text).serialize(serializer)
    }
}
