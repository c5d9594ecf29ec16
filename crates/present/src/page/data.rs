//! What a page holds. `page/data.d.ts` describes the same for the script.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::Value;
use taillight_analysis::{Bucket, Trust};

use crate::printable;
use crate::table::cut;

const LONGEST_NAME: usize = 200;
pub const MOST_NODES: usize = 20_000;

#[derive(Default, Serialize)]
pub struct Page {
    pub title: String,
    pub subtitle: String,
    pub names: Names,
    pub findings: Vec<String>,
    pub facts: Vec<(&'static str, String)>,
    pub trust: Trust,
    pub why: Option<Value>,
    pub timeline: Option<Value>,
    pub heat: Option<Value>,
    pub trees: Vec<Tree>,
    pub tables: Vec<Table>,
    pub histograms: Vec<Histogram>,
}

#[derive(Default, Serialize)]
#[serde(transparent)]
pub struct Names {
    list: Vec<String>,
    #[serde(skip)]
    indices: HashMap<String, u64>,
}

pub fn shortened(name: &str) -> String {
    cut(&printable(name), LONGEST_NAME)
}

impl Names {
    pub fn index(&mut self, name: &str) -> u64 {
        self.indices.get(name).copied().unwrap_or_else(|| {
            self.list.push(shortened(name));
            *self
                .indices
                .entry(name.into())
                .or_insert(self.list.len() as u64 - 1)
        })
    }
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Ns,
    Count,
    Share,
    Ratio,
    Text,
}

#[derive(Serialize)]
pub struct Tree {
    pub title: String,
    pub unit: Unit,
    pub counted: &'static str,
    pub nodes: Vec<(usize, u64, u64, u64, u64, Option<u64>)>,
}

#[derive(Serialize)]
pub struct Table {
    pub title: String,
    pub note: &'static str,
    pub columns: Vec<(&'static str, Unit)>,
    pub rows: Vec<Value>,
}

#[derive(Serialize)]
pub struct Histogram {
    pub name: String,
    pub series: Vec<Series>,
}

#[derive(Serialize)]
pub struct Series {
    label: String,
    buckets: Vec<[u64; 3]>,
}

impl Series {
    pub fn new(label: &str, buckets: &[Bucket]) -> Self {
        Self {
            label: shortened(label),
            buckets: buckets
                .iter()
                .map(|it| [it.from_ns, it.to_ns, it.count])
                .collect(),
        }
    }
}
