//! Runs every analysis that the HTML page shows.
//!
//! One reading of all calls gives the statistics and the call tree. Those decide which instances are
//! slow and which functions matter, so a second reading draws the timeline and groups the durations.

use super::chart::{Chart, ChartPlan};
use super::durations::{DurationPlan, Histograms};
use crate::dataset::Dataset;
use crate::passes::calls::pass::Both;
use crate::passes::calls::tree::{CallTree, Threads};
use crate::passes::shared::SharedPasses;
use crate::summary::{Summarised, Summary, summarise};
use crate::views::counters::{Counters, counters};
use crate::views::tree::Tree;
use crate::views::{ranks, threads, waits};
use crate::why::Why;

/// How many of the slowest instances are explained.
const SLOW_INSTANCES: usize = 500;

/// All that the page shows of a dataset.
pub struct PageData<'a> {
    pub dataset: &'a Dataset,
    /// The same as `report` has.
    pub summary: Summary,
    pub why: Option<Why>,
    /// The tree of calls, and then the tree of samples. Either may be absent.
    pub trees: Vec<Tree<'a>>,
    /// `None` if no thread is known to have slept.
    pub wall_time: Option<Tree<'a>>,
    pub waits: Vec<waits::Row>,
    pub histograms: Histograms,
    pub counters: Counters,
    pub threads: Vec<threads::Row>,
    pub ranks: ranks::Ranks,
    pub chart: Chart,
}

pub fn page_data(dataset: &Dataset) -> PageData<'_> {
    let passes = SharedPasses::counting_paths(dataset);
    let new_tree = || CallTree::new(Threads::Together);
    let call_tree = passes.calls_with(new_tree(), new_tree);
    let Summarised {
        summary,
        requests,
        why,
    } = summarise(&passes, Some(SLOW_INSTANCES));

    let slowest = why.as_ref().map_or(&[][..], |why| &why.rows);
    let explained = why
        .as_ref()
        .and_then(|why| why.subject.as_ref()?.name.as_deref());
    let reader = passes.call_reader();
    let chart_plan = ChartPlan::new(dataset, slowest);
    let duration_plan = DurationPlan::new(&passes, &summary.calls.rows, &call_tree, explained);
    let new_pass = |batches| Both {
        first: chart_plan.call_painter(batches),
        second: duration_plan.callee_sets(),
    };
    let mut total = new_pass(1);
    reader.read_all(&mut total, || new_pass(reader.batch_count()));
    let chart = chart_plan.finish(total.first);
    let histograms = duration_plan.finish(total.second, requests);

    let profile = passes.samples();
    let mut trees = Vec::new();
    if dataset.has_calls() {
        trees.push(Tree::of_calls(dataset, call_tree, &passes.calls().read).one_layer());
    }
    if summary.sampling.samples > 0 {
        trees.push(Tree::of_profile(profile, Threads::Together));
    }
    let waits = waits::from_passes(&passes).rows;
    PageData {
        dataset,
        histograms,
        summary,
        why,
        trees,
        wall_time: (!waits.is_empty()).then(|| Tree::of_wall_time(&passes, Threads::Together)),
        waits,
        counters: counters(dataset, false),
        threads: threads::rows(profile),
        ranks: ranks::from_profile(profile, usize::MAX),
        chart,
    }
}
