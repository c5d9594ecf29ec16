//! The data of an HTML page, which is embedded as JSON. `page/data.d.ts` declares the same types for
//! the script.

use std::collections::HashMap;

use serde::{Serialize, Serializer};
use serde_json::Value;
use taillight_analysis::{Bucket, Trust};

use crate::fact::Fact;
use crate::screen::printable;
use crate::table::cut;

const MAX_NAME_WIDTH: usize = 200;
/// A tree keeps about this many of its heaviest nodes.
pub const MAX_NODES: usize = 20_000;

/// All that a page shows. The script leaves out the sections that are empty.
#[derive(Default, Serialize)]
pub struct Page {
    pub title: String,
    pub subtitle: String,
    pub names: Names,
    pub findings: Vec<String>,
    pub facts: Vec<Fact>,
    pub trust: Trust,
    pub why: Option<Value>,
    pub timeline: Option<Value>,
    pub heat: Option<Value>,
    pub trees: Vec<Tree>,
    pub tables: Vec<Table>,
    pub histograms: Vec<Histogram>,
}

/// The distinct names in trees and the timeline, which refer to them by index.
#[derive(Default, Serialize)]
#[serde(transparent)]
pub struct Names {
    list: Vec<String>,
    #[serde(skip)]
    indices: HashMap<String, u64>,
}

/// A name from the target, made printable and cut to a length that a page can show.
pub fn shortened(name: &str) -> String {
    cut(&printable(name), MAX_NAME_WIDTH)
}

impl Names {
    /// The index of `name`, which is added if it is new.
    pub fn index(&mut self, name: &str) -> u64 {
        if let Some(&index) = self.indices.get(name) {
            return index;
        }
        let index = self.list.len() as u64;
        self.list.push(shortened(name));
        self.indices.insert(name.into(), index);
        index
    }
}

/// How the script formats a value.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Ns,
    Count,
    Share,
    Ratio,
    Text,
}

/// A call tree, which is shown as a flame graph and as an outline.
#[derive(Serialize)]
pub struct Tree {
    pub title: String,
    pub unit: Unit,
    /// What a node's count counts: "calls" or "samples".
    pub counted: &'static str,
    /// In depth-first order.
    pub nodes: Vec<Node>,
}

/// One call path in a [`Tree`]. Its weights are in the tree's unit.
pub struct Node {
    pub depth: usize,
    /// An index into [`Names`].
    pub name: u64,
    pub count: u64,
    pub total_weight: u64,
    pub self_weight: u64,
    /// In a comparison, the total weight on the first side.
    pub total_weight_before: Option<u64>,
}

/// A node is written as an array, which keeps the page small.
impl Serialize for Node {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (
            self.depth,
            self.name,
            self.count,
            self.total_weight,
            self.self_weight,
            self.total_weight_before,
        )
            .serialize(serializer)
    }
}

/// A table. Each row is an array with a cell for each column.
#[derive(Serialize)]
pub struct Table {
    pub title: String,
    pub note: &'static str,
    /// Each column's heading and unit.
    pub columns: Vec<(&'static str, Unit)>,
    pub rows: Vec<Value>,
}

/// The distribution of one function's or request's durations.
#[derive(Serialize)]
pub struct Histogram {
    pub name: String,
    pub series: Vec<Series>,
}

/// One set of bars in a histogram. A comparison has one for each side.
#[derive(Serialize)]
pub struct Series {
    label: String,
    /// Each is `[from_ns, to_ns, count]`.
    buckets: Vec<[u64; 3]>,
}

impl Series {
    pub fn new(label: &str, buckets: &[Bucket]) -> Self {
        Self {
            label: shortened(label),
            buckets: buckets
                .iter()
                .map(|bucket| [bucket.from_ns, bucket.to_ns, bucket.count])
                .collect(),
        }
    }
}
