//! Builds the HTML page of `taillight view`.

use std::io::{self, Write};

use taillight_analysis::Filter;
use taillight_analysis::page::data::PageData;

use super::data::{FilterNotice, Finding, Page};
use super::names::{Names, shortened};
use super::{durations, heat, latency, tables, timeline, trees};
use crate::findings;
use crate::screen::printable;
use crate::units::{counted, moment};
use crate::views::footer::shell_words;
use crate::views::summary;

const MAX_FILES_IN_SUBTITLE: usize = 3;

/// The findings of `report`, with links to what they are about.
fn linked_findings(data: &PageData, names: &Names) -> Vec<Finding> {
    let link = |finding: findings::Finding| Finding {
        text: printable(&finding.text).into(),
        function: finding.name.and_then(|name| names.find(&name)),
        time: finding.time_ns,
    };
    findings::findings(&data.summary)
        .into_iter()
        .map(link)
        .collect()
}

/// `None` if the page is of the whole recording.
fn filter_notice(filter: &Filter) -> Option<FilterNotice> {
    let Filter {
        name,
        label,
        pid,
        rank,
        thread,
        from_ns,
        to_ns,
        event,
    } = filter.clone();
    let time = |ns| {
        let all_digits = moment(ns, 9);
        let digits = all_digits.trim_end_matches('s').trim_end_matches('0');
        format!("{}s", digits.trim_end_matches('.'))
    };
    let mut effects = Vec::new();
    if from_ns.is_some() || to_ns.is_some() {
        effects.push("Figures and shares are of that time alone, though the run's length and its end are the whole run's.");
    }
    if pid.is_some() || rank.is_some() || thread.is_some() {
        effects.push("Figures and shares are of those threads alone.");
    }
    if name.is_some() {
        effects.push("Tables and trees keep only that name and the paths through it, and their shares are still of all functions. The timeline has every call.");
    }
    if label.is_some() {
        effects.push("Requests are only those with that label. Calls and samples are of all.");
    }
    if event.is_some() {
        effects.push("Samples are of that event.");
    }
    let flags = [
        ("--name", name),
        ("--label", label),
        ("--pid", pid.map(|pid| pid.to_string())),
        ("--rank", rank.map(|rank| rank.to_string())),
        ("--thread", thread),
        ("--from", from_ns.map(time)),
        ("--to", to_ns.map(time)),
        ("--event", event),
    ];
    let mut words = Vec::new();
    for (flag, value) in &flags {
        if let Some(value) = value {
            words.extend([*flag, value]);
        }
    }
    (!words.is_empty()).then(|| FilterNotice {
        flags: shortened(&shell_words(words)),
        effect: effects.join(" "),
    })
}

/// The files that were read, and where they were recorded.
fn subtitle(data: &PageData) -> String {
    let recordings = &data.dataset.recordings;
    let files = recordings.iter().map(|recording| recording.label.as_str());
    let mut text = Vec::from_iter(files.take(MAX_FILES_IN_SUBTITLE)).join(", ");
    if let rest @ 1.. = recordings.len().saturating_sub(MAX_FILES_IN_SUBTITLE) {
        text += &format!(" and {}", counted(rest as u64, "more file", "more files"));
    }
    let host = &data.summary.run.host;
    if !host.is_empty() {
        text += &format!(", recorded on {host}");
    }
    text
}

/// Writes the page as HTML.
pub fn write(out: &mut dyn Write, data: &PageData) -> io::Result<()> {
    let summary = &data.summary;
    let mut names = Names::default();
    let page = Page {
        title: shortened(&summary::title(&summary.run)),
        subtitle: shortened(&subtitle(data)),
        facts: summary::facts(summary),
        trust: summary.calls.trust.clone(),
        filter: filter_notice(&data.dataset.filter),
        trees: trees::trees(data, &mut names),
        tables: tables::tables(data, &mut names),
        timeline: timeline::timeline(data, &mut names),
        heat: heat::heat_map(&data.ranks, &mut names),
        histograms: durations::histograms(data, &mut names),
        histograms_left_out: durations::left_out(data),
        // These two come last, since they link to the names that the other sections have.
        why: latency::section(data, &mut names),
        findings: linked_findings(data, &names),
        names,
    };
    super::write(out, &page)
}
