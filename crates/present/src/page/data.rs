//! The data of an HTML page, which is embedded as JSON. `page/data.d.ts` declares the same types for
//! the script. A `name` or a `function` that is a number is an index into [`Names`].

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};
use serde_json::Value;
use taillight_analysis::{Bucket, ThreadName, Trust};

use super::names::{Names, shortened};
use crate::fact::Fact;
use crate::figure::Figure;
use crate::sheet::Sheet;
use crate::units::{count, counted};

/// A tree keeps about this many of its heaviest nodes.
pub const MAX_NODES: usize = 20_000;
const MAX_TABLE_ROWS: usize = 5000;

/// All that a page shows. The script leaves out the sections that are empty.
#[derive(Default, Serialize)]
pub struct Page {
    pub title: String,
    pub subtitle: String,
    pub names: Names,
    pub findings: Vec<Finding>,
    pub facts: Vec<Fact>,
    pub trust: Trust,
    pub filter: Option<FilterNotice>,
    pub why: Option<Value>,
    pub timeline: Option<Value>,
    pub heat: Option<Value>,
    pub trees: Vec<Tree>,
    pub tables: Vec<Table>,
    pub histograms: Vec<Histogram>,
    /// Says which names have no histogram, if any.
    pub histograms_left_out: Option<String>,
}

/// A sentence at the top of the page, with what it is about.
#[derive(Serialize)]
pub struct Finding {
    pub text: String,
    pub function: Option<usize>,
    /// From the start of the recording.
    pub time: Option<u64>,
}

/// Says that the page shows only a part of the recording.
#[derive(Serialize)]
pub struct FilterNotice {
    /// As the user would type them.
    pub flags: String,
    /// What shares are shares of.
    pub effect: String,
}

/// What the script knows a thread by. Ranks on different hosts may have the same pid.
pub fn thread_key(thread: &ThreadName) -> String {
    let rank = thread.rank.map(|rank| rank.to_string());
    format!("{}/{}/{}", rank.unwrap_or_default(), thread.pid, thread.tid)
}

/// How the script formats a number that it has worked out, such as a tick or the sum of a search.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Ns,
    Count,
    Share,
}

/// A call tree, which is shown as a flame graph and as an outline.
#[derive(Serialize)]
pub struct Tree {
    pub title: String,
    /// One for each of a node's figures.
    pub headings: Vec<&'static str>,
    /// The unit of the weights.
    pub unit: Unit,
    /// The weight of all paths, with those that are filtered or left out.
    pub whole: f64,
    /// In a comparison, the same for the first side.
    pub whole_before: Option<f64>,
    /// In depth-first order.
    pub nodes: Vec<Node>,
    /// Whether light paths are left out, so that a search gives a lower bound.
    pub lacks_paths: bool,
    /// By name: what to know of a marked function wherever it is in the tree.
    pub remarks: BTreeMap<usize, String>,
    pub notes: Vec<String>,
}

/// One call path in a [`Tree`].
pub struct Node {
    pub depth: usize,
    pub name: usize,
    /// With its callees.
    pub weight: f32,
    /// In a comparison, the weight on the first side.
    pub weight_before: Option<f32>,
    /// The symbols of its marks.
    pub marks: String,
    pub figures: Vec<String>,
}

/// A node is written as an array, which keeps the page small.
impl Serialize for Node {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (
            self.depth,
            self.name,
            self.weight,
            self.weight_before,
            &self.marks,
            &self.figures,
        )
            .serialize(serializer)
    }
}

/// A [`Sheet`], without the columns that are blank.
#[derive(Serialize)]
pub struct Table {
    pub title: String,
    subject: &'static str,
    headings: Vec<&'static str>,
    pub rows: Vec<TableRow>,
    notes: Vec<String>,
}

/// A [`Line`](crate::sheet::Line).
#[derive(Serialize)]
pub struct TableRow {
    name: usize,
    /// The function or request that choosing the row chooses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    qualifier: Option<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    marks: String,
    figures: Vec<Figure>,
}

impl Table {
    pub fn new(title: &str, mut sheet: Sheet, names: &mut Names) -> Self {
        if sheet.lines.len() > MAX_TABLE_ROWS {
            let rest = (sheet.lines.len() - MAX_TABLE_ROWS) as u64;
            sheet.lines.truncate(MAX_TABLE_ROWS);
            sheet.caveats.push(format!(
                "The page holds the first {} rows. {} left out, and `--json` has them.",
                count(MAX_TABLE_ROWS as u64),
                counted(rest, "more is", "more are")
            ));
        }
        let is_filled =
            |&column: &usize| (sheet.lines.iter()).any(|line| !line.figures[column].is_blank());
        let columns = Vec::from_iter((0..sheet.headings.len()).filter(is_filled));
        let mut rows = Vec::new();
        for line in &sheet.lines {
            let figures = columns.iter().map(|&column| line.figures[column].clone());
            rows.push(TableRow {
                name: names.index(&line.name),
                function: None,
                qualifier: line.qualifier.as_deref().map(shortened),
                marks: line.marks.iter().map(|mark| mark.symbol).collect(),
                figures: figures.collect(),
            });
        }
        Self {
            title: title.into(),
            subject: sheet.subject,
            headings: Vec::from_iter(columns.iter().map(|&column| sheet.headings[column])),
            rows,
            notes: sheet.notes(),
        }
    }

    /// For a table whose names are those of functions or requests, which can be chosen.
    pub fn of_functions(mut self) -> Self {
        for row in &mut self.rows {
            row.function = Some(row.name);
        }
        self
    }
}

/// The distribution of one function's or request's durations.
#[derive(Serialize)]
pub struct Histogram {
    pub name: usize,
    /// What tells it from another of the same name.
    pub qualifier: Option<String>,
    /// Its count and percentiles.
    pub summary: String,
    /// Whether the later series are parts of the first. Otherwise each is a side of a comparison.
    pub is_split: bool,
    pub series: Vec<Series>,
    /// These two are as in [`Paths`](crate::views::histogram::Paths).
    pub in_common: Option<String>,
    pub paths: Option<Table>,
    /// Thousands of histograms have the same notes, so these too are indices into [`Names`].
    pub notes: Vec<usize>,
}

/// One set of bars in a histogram. Each bucket is `[from_ns, to_ns, count]`.
#[derive(Serialize)]
pub struct Series {
    label: String,
    buckets: Vec<[u64; 3]>,
    /// Narrower buckets for the plot of percentiles. It may be empty.
    fine: Vec<[u64; 3]>,
}

impl Series {
    pub fn new(label: &str, buckets: &[Bucket], fine: &[Bucket]) -> Self {
        let numbers = |bucket: &Bucket| [bucket.from_ns, bucket.to_ns, bucket.count];
        Self {
            label: shortened(label),
            buckets: buckets.iter().map(numbers).collect(),
            fine: fine.iter().map(numbers).collect(),
        }
    }
}
