//! Runs every analysis that the HTML page shows. One reading of all calls gives the statistics, the
//! call tree and the timeline's overview.

use std::cmp::Reverse;

use taillight_recording::TimeRange;

use super::chart::{Canvas, Chart};
use crate::dataset::Dataset;
use crate::dataset::catalog::Symbol;
use crate::passes::calls::pass::Both;
use crate::passes::calls::tree::{CallTree, Threads};
use crate::passes::requests::stats::RequestStats;
use crate::passes::shared::SharedPasses;
use crate::stats::distribution::{Bucket, Distribution};
use crate::summary::{Summarised, Summary, summarise};
use crate::views::counters::{Counters, counters};
use crate::views::tree::Tree;
use crate::views::{ranks, threads, waits};
use crate::why::{self, Why};

/// How many of the slowest instances are explained.
const SLOW_INSTANCES: usize = 20;
const OVERVIEW_SEGMENTS: usize = 200_000;
/// A batch of events may draw this many times its even share of the overview. With room for the whole
/// overview, each batch would draw detail that merging then throws away.
const BATCH_HEADROOM: usize = 8;
const DETAIL_SEGMENTS: usize = 12_000;
/// A detailed canvas reaches past each end of a slow instance, by its duration divided by this.
const MARGIN_DIVISOR: u64 = 4;
const MAX_HISTOGRAMS: usize = 200;
/// See [`Distribution::coarse_buckets`].
const HISTOGRAM_COARSENESS: u32 = 2;
/// A histogram of fewer durations comes after the others.
const WELL_FILLED_COUNT: u64 = 1000;
/// How many functions the heat map of MPI ranks has.
const HEAT_MAP_ROWS: usize = 24;

/// All that the page shows of a dataset.
pub struct PageData<'a> {
    pub dataset: &'a Dataset,
    pub summary: Summary,
    pub why: Option<Why>,
    /// The tree of calls, and then the tree of samples. Either may be absent.
    pub trees: Vec<Tree<'a>>,
    /// `None` if no thread is known to have slept.
    pub wall_time: Option<Tree<'a>>,
    pub waits: Vec<waits::Row>,
    pub histograms: Vec<NamedHistogram>,
    pub counters: Counters,
    pub threads: Vec<threads::Row>,
    pub ranks: ranks::Ranks,
    pub chart: Chart<'a>,
    /// The timeline's overview, and then detailed canvases around the rows of `why`.
    pub canvases: Vec<Canvas>,
}

/// The durations of one function, span or request.
pub struct NamedHistogram {
    pub name: String,
    pub buckets: Vec<Bucket>,
}

pub fn page_data(dataset: &Dataset) -> PageData<'_> {
    let passes = SharedPasses::counting_paths(dataset);
    let mut chart = Chart::new(dataset);
    let new_pass = |segments| Both {
        first: CallTree::new(Threads::Together),
        second: chart.call_painter(dataset.time_range(), segments),
    };
    let batch_share = OVERVIEW_SEGMENTS / passes.call_reader().batch_count();
    let batch_segments = OVERVIEW_SEGMENTS
        .min(BATCH_HEADROOM * batch_share)
        .max(DETAIL_SEGMENTS);
    let Both {
        first: call_tree,
        second: painter,
    } = passes.calls_with(new_pass(OVERVIEW_SEGMENTS), || new_pass(batch_segments));
    let overview = chart.finish_canvas(painter);
    let Summarised {
        summary,
        requests,
        why,
    } = summarise(&passes, Some(SLOW_INSTANCES));

    let slowest = why.as_ref().map_or(&[][..], |why| &why.rows);
    let canvases = draw_canvases(&passes, &mut chart, overview, slowest);

    let profile = passes.samples();
    let mut trees = Vec::new();
    if dataset.has_calls() {
        trees.push(Tree::of_calls(dataset, call_tree, &passes.calls().read).one_layer());
    }
    if summary.sampling.samples > 0 {
        trees.push(Tree::of_profile(profile, Threads::Together));
    }
    let waits = waits::from_passes(&passes).rows;
    let explained = why
        .as_ref()
        .and_then(|why| why.subject.as_ref()?.name.as_deref());
    PageData {
        dataset,
        histograms: histograms(&passes, &summary, &requests, explained),
        summary,
        why,
        trees,
        wall_time: (!waits.is_empty()).then(|| Tree::of_wall_time(&passes, Threads::Together)),
        waits,
        counters: counters(dataset, false),
        threads: threads::rows(profile),
        ranks: ranks::from_profile(profile, HEAT_MAP_ROWS),
        chart,
        canvases,
    }
}

/// Follows `overview` with a detailed canvas around each slow instance, and draws requests on all.
fn draw_canvases(
    passes: &SharedPasses,
    chart: &mut Chart,
    overview: Canvas,
    slowest: &[why::Row],
) -> Vec<Canvas> {
    let whole = overview.time_range;
    let overview_lacks_detail = overview.grain_ns > 0;
    let mut canvases = vec![overview];
    if overview_lacks_detail {
        // Reading a longer time range again would be slow, and show little more than the overview.
        let length_limit_ns = whole.length() / SLOW_INSTANCES as u64 * 2;
        for instance in slowest {
            let margin_ns = instance.duration_ns / MARGIN_DIVISOR;
            let around = TimeRange {
                from: whole.clamp(instance.time_ns.saturating_sub(margin_ns)),
                to: whole.clamp(instance.time_ns + instance.duration_ns + margin_ns),
            };
            if around.length() < length_limit_ns {
                canvases.push(chart.draw(passes.call_reader(), around, DETAIL_SEGMENTS));
            }
        }
    }
    let slow_starts: Vec<_> = slowest.iter().map(|instance| instance.time_ns).collect();
    chart.draw_requests(&mut canvases, &slow_starts);
    canvases
}

/// The name that `why` has `explained` comes first, and otherwise requests come before functions.
fn histograms(
    passes: &SharedPasses,
    summary: &Summary,
    requests: &RequestStats,
    explained: Option<&str>,
) -> Vec<NamedHistogram> {
    struct Timed<'a> {
        symbol: Symbol,
        durations: &'a Distribution,
    }

    let catalog = &passes.dataset.catalog;
    let mut all = Vec::new();
    for (&symbol, latencies) in &requests.by_name {
        let durations = &latencies.durations;
        all.push(Timed { symbol, durations });
    }
    all.sort_by_key(|timed| (Reverse(timed.durations.count()), timed.symbol));
    for row in &summary.calls.rows {
        if let Some(function) = passes.calls().stats.get(row.symbol) {
            all.push(Timed {
                symbol: row.symbol,
                durations: &function.durations.corrected,
            });
        }
    }
    all.retain(|timed| timed.durations.count() > 1);
    all.sort_by_key(|timed| {
        let is_explained = Some(catalog.name(timed.symbol)) == explained;
        (!is_explained, timed.durations.count() < WELL_FILLED_COUNT)
    });
    all.iter()
        .take(MAX_HISTOGRAMS)
        .map(|timed| NamedHistogram {
            name: catalog.name(timed.symbol).into(),
            buckets: timed.durations.coarse_buckets(HISTOGRAM_COARSENESS),
        })
        .collect()
}
