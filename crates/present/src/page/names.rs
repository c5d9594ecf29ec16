//! The names on a page. Each is embedded once and whole, so that a search finds any part of it.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use crate::names::fit;
use crate::screen::printable;

/// A longer name also has a short form, for labels.
const LABEL_WIDTH: usize = 80;
/// Only a name longer than this is not whole.
const MAX_NAME_WIDTH: usize = 8192;
const MAX_TEXT_WIDTH: usize = 400;

/// The distinct names of functions, requests and the like. All else refers to them by index.
#[derive(Default, Serialize)]
pub struct Names {
    whole: Vec<String>,
    /// The labels of the long names, by index.
    short: BTreeMap<usize, String>,
    #[serde(skip)]
    indices: HashMap<String, usize>,
}

/// Text from the target, made printable and cut to a length that a page can show.
pub fn shortened(text: &str) -> String {
    fit(&printable(text), MAX_TEXT_WIDTH)
}

impl Names {
    /// The index of `name`, which is added if it is new.
    pub fn index(&mut self, name: &str) -> usize {
        if let Some(index) = self.find(name) {
            return index;
        }
        let index = self.whole.len();
        let whole = printable(name);
        let label = fit(&whole, LABEL_WIDTH);
        if label != whole {
            self.short.insert(index, label);
        }
        self.whole.push(fit(&whole, MAX_NAME_WIDTH));
        self.indices.insert(name.into(), index);
        index
    }

    /// `None` if nothing on the page has this name so far.
    pub fn find(&self, name: &str) -> Option<usize> {
        self.indices.get(name).copied()
    }
}
