//! Builds the histograms on the page of `taillight view`, from the parts of `--view histogram`.

use taillight_analysis::NameKind;
use taillight_analysis::histogram::PATHS_OMIT_REMOVED;
use taillight_analysis::page::data::PageData;
use taillight_analysis::page::durations::NamedHistogram;

use super::data::{Histogram, Series, Table};
use super::names::{Names, shortened};
use crate::units::{RANGE_NOTE, counted};
use crate::views::calls::hook_caveat;
use crate::views::histogram::{self, BUCKETS_NOTE, LETTERS};

const LACKS_GROUPS: &str = "Its calls are not grouped by their callees here. `report --view histogram --name NAME` groups them.";

pub fn histograms(data: &PageData, names: &mut Names) -> Vec<Histogram> {
    let kept = data.histograms.kept.iter();
    kept.map(|named| one_histogram(data, named, names))
        .collect()
}

/// Says how many names have durations and no histogram.
pub fn left_out(data: &PageData) -> Option<String> {
    let left_out = data.histograms.left_out;
    let names = counted(left_out as u64, "function is", "functions are");
    (left_out > 0).then(|| {
        format!("{names} left out, with few calls or little time. `view --name NAME` shows any.")
    })
}

fn one_histogram(data: &PageData, named: &NamedHistogram, names: &mut Names) -> Histogram {
    let all = &named.rows[0];
    let groups = &named.rows[1..];
    let mut series = vec![Series::new(
        histogram::noun(all),
        &all.buckets,
        &named.fine_buckets,
    )];
    for (letter, group) in LETTERS.iter().zip(histogram::lettered(groups)) {
        series.push(Series::new(letter, &group.buckets, &[]));
    }

    let mut in_common = None;
    let mut table = None;
    if let Some(paths) = histogram::paths(all, groups) {
        in_common = paths.in_common.as_deref().map(shortened);
        if let Some(mut sheet) = paths.sheet {
            for line in &mut sheet.lines {
                line.name = shortened(&line.name);
            }
            table = Some(Table::new("Paths", sheet, names));
        }
    }

    let percentiles = histogram::percentiles(all);
    let mut notes = Vec::new();
    if all.kind != NameKind::Request
        && let Some(caveat) = hook_caveat(&data.summary.calls)
    {
        notes.push(format!("{caveat} {BUCKETS_NOTE}"));
    }
    if percentiles.iter().any(|figure| figure.is_range()) {
        notes.push(RANGE_NOTE.into());
    }
    if data.histograms.omits_removed && !groups.is_empty() {
        notes.push(format!("Warning: {PATHS_OMIT_REMOVED}."));
    }
    if named.lacks_groups {
        notes.push(LACKS_GROUPS.into());
    }
    let [p50, p99, max] = percentiles;
    let how_many = histogram::how_many(all);
    Histogram {
        name: names.index(&all.name),
        qualifier: match all.kind {
            NameKind::Request => Some("request".into()),
            NameKind::Span => Some("span".into()),
            NameKind::Uprobed => Some("probed".into()),
            _ => None,
        },
        summary: format!("{how_many}, p50 {p50}, p99 {p99}, max {max}"),
        is_split: true,
        series,
        in_common,
        paths: table,
        notes: notes.iter().map(|note| names.index(note)).collect(),
    }
}
