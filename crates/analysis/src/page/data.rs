//! All that one page shows of a study, gathered on two threads.

use taillight_recording::TimeRange;

use crate::page::chart::{Canvas, Chart};
use crate::summary::{Summary, summarise};
use crate::views::counters::{Counters, counters};
use crate::views::tree::Tree;
use crate::why::Why;
use crate::{Bucket, Dataset, ranks, threads};

const OUTLIERS: usize = 20;
const OVERVIEW_SEGMENTS: usize = 200_000;
const DETAIL_SEGMENTS: usize = 12_000;
/// A window of detail reaches this share of an outlier's duration past each end.
const MARGIN: u64 = 4;
const HISTOGRAMS: usize = 200;
const HEAT_ROWS: usize = 24;
const FEWEST_TO_PLOT: u64 = 1000;

pub struct PageData<'a> {
    pub dataset: &'a Dataset,
    pub summary: Summary,
    pub why: Option<Why>,
    pub trees: Vec<Tree<'a>>,
    pub histograms: Vec<(String, Vec<Bucket>)>,
    pub counters: Counters,
    pub threads: Vec<threads::Row>,
    pub ranks: ranks::Ranks,
    pub chart: Chart<'a>,
    /// The overview, and then one around each of the rows of `why`.
    pub canvases: Vec<Canvas>,
}

pub fn page_data(dataset: &Dataset) -> PageData<'_> {
    let (mut chart, span) = (Chart::new(dataset), dataset.time_range());
    let passes = crate::passes::shared::SharedPasses::counting_paths(dataset);
    let together = crate::passes::calls::tree::Threads::Together;
    let call_tree = passes.calls_with(|| crate::passes::calls::tree::CallTree::new(together));
    let calls = dataset
        .has_calls()
        .then(|| Tree::of_calls(dataset, call_tree, &passes.calls().read).one_layer());
    let overview = chart.draw(span, OVERVIEW_SEGMENTS);
    let crate::summary::Summarised {
        summary,
        requests: followed,
        why,
    } = summarise(&passes, Some(OUTLIERS));
    let rows = || why.iter().flat_map(|why| &why.rows);
    let around = |row: &crate::why::Row| {
        let margin = row.duration_ns / MARGIN;
        TimeRange {
            from: span.clamp(row.time_ns.saturating_sub(margin)),
            to: span.clamp(row.time_ns + row.duration_ns + margin),
        }
    };
    // Reading a long window again would take long, and show little more than the overview.
    let is_short =
        |window: &TimeRange| window.to - window.from < (span.to - span.from) / OUTLIERS as u64 * 2;
    let details = rows()
        .map(around)
        .filter(|window| overview.grain_ns > 0 && is_short(window));
    let details: Vec<_> = details
        .map(|window| chart.draw(window, DETAIL_SEGMENTS))
        .collect();
    let mut canvases: Vec<_> = [overview].into_iter().chain(details).collect();
    chart.draw_requests(
        &mut canvases,
        &rows().map(|row| row.time_ns).collect::<Vec<_>>(),
    );

    let mut requests: Vec<_> = followed
        .by_name
        .iter()
        .map(|(&name, it)| (name, &it.durations))
        .collect();
    requests.sort_by_key(|it| (std::cmp::Reverse(it.1.count()), it.0));
    let functions = summary.calls.rows.iter().filter_map(|row| {
        Some((
            row.symbol,
            &passes.calls().stats.get(row.symbol)?.durations.corrected,
        ))
    });
    let mut timed: Vec<_> = requests
        .into_iter()
        .chain(functions)
        .filter(|it| it.1.count() > 1)
        .collect();
    let subject = why
        .as_ref()
        .and_then(|why| why.subject.as_ref()?.name.as_deref());
    timed.sort_by_key(|it| {
        (
            Some(dataset.catalog.name(it.0)) != subject,
            it.1.count() < FEWEST_TO_PLOT,
        )
    });
    let histograms = timed
        .into_iter()
        .take(HISTOGRAMS)
        .map(|(name, durations)| {
            (
                dataset.catalog.name(name).into(),
                durations.coarse_buckets(2),
            )
        })
        .collect();
    let trees = calls
        .into_iter()
        .chain((summary.sampling.samples > 0).then(|| Tree::of_profile(passes.samples(), together)))
        .collect();
    let profile = passes.samples();
    PageData {
        dataset,
        summary,
        why,
        trees,
        histograms,
        counters: counters(dataset, false),
        threads: threads::rows(profile),
        ranks: ranks::from_profile(profile, HEAT_ROWS),
        chart,
        canvases,
    }
}
