//! Builds the HTML page of `taillight view`. The JSON objects here are declared in `page/data.d.ts`.

use std::io::{self, Write};

use serde_json::{Value, json};
use taillight_analysis::page::chart::{Content, Segment};
use taillight_analysis::page::data::{NamedHistogram, PageData};
use taillight_analysis::why::{Cause, Row, Why};
use taillight_analysis::{Symbol, counters, tree};

use super::data::{Histogram, MAX_NODES, Names, Node, Page, Series, Tree, Unit, shortened};
use crate::screen::printable;
use crate::views::{ranks, summary, why};

const MAX_COUNTER_GRAPHS: usize = 24;
const MAX_FILES_IN_SUBTITLE: usize = 3;

/// The sentences at the top of the page, most important first.
fn findings(data: &PageData) -> Vec<String> {
    let findings = crate::findings::findings(&data.summary);
    findings
        .iter()
        .map(|finding| printable(&finding.text).into())
        .collect()
}

/// The section on the slowest instances. `None` if there is nothing to explain.
fn why_section(explanation: &Why) -> Option<Value> {
    let subject = explanation.subject.as_ref()?;
    let median_ns = explanation.rows.first()?.typical_ns;
    let slowest: Value = explanation.rows.iter().map(slow_instance).collect();
    Some(json!({
        "title": printable(&why::title(subject)),
        "typical": cause_list(&explanation.typical),
        "median": median_ns,
        "slowest": slowest,
        "points": Vec::from_iter(explanation.points.iter().map(|point| [point.time_ns, point.duration_ns])),
    }))
}

fn slow_instance(row: &Row) -> Value {
    let mut headline = why::headline(row);
    if !row.values.is_empty() {
        headline += &format!(" ({})", why::values(row).join(", "));
    }
    json!({
        "headline": printable(&headline),
        "root": why::root_sentence(row).map(|text| printable(&text).into_owned()),
        "pid": row.thread.pid,
        "tid": row.thread.tid,
        "time": row.time_ns,
        "duration": row.duration_ns,
        "causes": cause_list(&row.causes),
    })
}

fn cause_list(causes: &[Cause]) -> Value {
    let to_json = |cause: &Cause| {
        json!({
            "kind": cause.kind,
            "label": why::label(cause.kind),
            "text": printable(&why::describe_cause(cause)),
            "ns": cause.ns,
            "excess": cause.excess_ns,
            "holder": cause.thread.as_ref().zip(cause.during).map(|(thread, during)| json!({
                "name": printable(&format!("{thread}{}", if cause.inferred { ", inferred" } else { "" })),
                "pid": thread.pid,
                "tid": thread.tid,
                "from": during.from,
                "to": during.to,
            })),
            "causes": cause_list(&cause.causes),
        })
    };
    causes.iter().map(to_json).collect()
}

/// The timeline. Its *lanes* say what each band shows, and each *canvas* holds the segments of all
/// lanes for one time range: first the whole run, and then ranges in more detail.
fn timeline(data: &PageData, names: &mut Names) -> Option<Value> {
    let overview = data.canvases.first()?;
    if overview.rows.is_empty() || overview.time_range.to <= overview.time_range.from {
        return None;
    }
    let mut canvases = Vec::new();
    for canvas in &data.canvases {
        let mut rows_by_lane = Vec::new();
        for (rows, lane) in canvas.rows.iter().zip(&data.chart.lanes) {
            let encoded: Vec<_> = rows
                .iter()
                .map(|segments| encode_segments(data, lane.content, segments, names))
                .collect();
            rows_by_lane.push(encoded);
        }
        canvases.push(json!({
            "from": canvas.time_range.from,
            "to": canvas.time_range.to,
            "grain": canvas.grain_ns,
            "rows": rows_by_lane,
        }));
    }
    let mut lanes = Vec::new();
    for lane in &data.chart.lanes {
        let thread = &lane.thread;
        let label = match thread.rank {
            Some(rank) => format!("rank {rank}: {}", thread.thread),
            None => thread.thread.clone(),
        };
        lanes.push(json!({
            "content": lane.content,
            "pid": thread.pid,
            "tid": thread.tid,
            "thread": shortened(&label),
        }));
    }
    let graphs: Value = data
        .counters
        .rows
        .iter()
        .filter(|row| row.total.is_some_and(|total| total != 0.0))
        .take(MAX_COUNTER_GRAPHS)
        .map(counter_graph)
        .collect();
    Some(json!({
        "lanes": lanes,
        "canvases": canvases,
        "graphs": graphs,
        "left_out": data.chart.threads_left_out(),
    }))
}

/// Four numbers for each segment: the time since the previous one began, its length, its name and
/// its count.
fn encode_segments(
    data: &PageData,
    content: Content,
    segments: &[Segment],
    names: &mut Names,
) -> Vec<u64> {
    let mut numbers = Vec::new();
    let mut previous_from = 0;
    for segment in segments {
        let name = match content {
            // Here the "name" is a code that the script knows.
            Content::States | Content::Gaps => segment.name.into(),
            _ => names.index(data.dataset.catalog.name(Symbol(segment.name))),
        };
        let from = segment.from.max(previous_from);
        let length = segment.to.saturating_sub(from);
        numbers.extend([from - previous_from, length, name, segment.count]);
        previous_from = from;
    }
    numbers
}

fn counter_graph(row: &counters::Row) -> Value {
    let unit = if row.unit == counters::Unit::Ns {
        Unit::Ns
    } else {
        Unit::Count
    };
    json!({
        "name": shortened(&row.name),
        "unit": unit,
        "from": row.from_ns,
        "interval": row.interval_ns,
        "values": row.values,
    })
}

/// Each function's self time on each MPI rank. `None` unless there are several ranks.
fn heat_map(job: &taillight_analysis::ranks::Ranks) -> Option<Value> {
    if job.ranks.len() <= 1 || job.rows.is_empty() {
        return None;
    }
    let values = |samples: &[u64]| {
        samples
            .iter()
            .map(|&count| (count as f64 * job.sample_ns.unwrap_or(1.0)) as u64)
            .collect::<Vec<_>>()
    };
    let rows: Value = job
        .rows
        .iter()
        .filter(|row| row.max > 0)
        .map(|row| json!({"name": shortened(&row.name), "values": values(&row.self_by_rank)}))
        .collect();
    let labels: Value = job
        .ranks
        .iter()
        .map(|totals| shortened(&ranks::rank_name(totals)))
        .collect();
    let unit = if job.sample_ns.is_some() {
        Unit::Ns
    } else {
        Unit::Count
    };
    Some(json!({"ranks": labels, "rows": rows, "unit": unit}))
}

/// The part of a call tree that fits a page.
fn heaviest_paths(tree: &tree::Tree, names: &mut Names) -> io::Result<Tree> {
    let min_weight = tree.least_weight(MAX_NODES);
    let mut nodes = Vec::new();
    tree.walk(|row| {
        // Many paths may tie at the lowest weight, so there is a hard limit too.
        if row.weight >= min_weight && nodes.len() < 2 * MAX_NODES {
            let depth = row.path.len() - 1;
            nodes.push(Node {
                depth,
                name: names.index(row.path[depth]),
                count: row.count,
                total_weight: row.total_ns.unwrap_or(row.count),
                self_weight: row.self_ns.unwrap_or(row.own_count),
                total_weight_before: None,
            });
        }
        io::Result::Ok(())
    })?;
    let (title, counted) = if tree.is_of_wall_time {
        ("Wall time", "samples")
    } else if tree.is_of_samples {
        ("From samples", "samples")
    } else {
        ("From calls", "calls")
    };
    Ok(Tree {
        title: title.into(),
        counted,
        unit: if tree.has_times {
            Unit::Ns
        } else {
            Unit::Count
        },
        nodes,
    })
}

/// Writes the page as HTML.
pub fn write(out: &mut dyn Write, page_data: &PageData) -> io::Result<()> {
    let summary = &page_data.summary;
    let mut names = Names::default();
    let mut trees = page_data
        .trees
        .iter()
        .map(|tree| heaviest_paths(tree, &mut names))
        .collect::<io::Result<Vec<_>>>()?;
    trees.retain(|tree| !tree.nodes.is_empty());
    // With functions muted, samples say more of where the time went.
    if summary.run.muted_functions > 0 {
        trees.reverse();
    }
    if let Some(tree) = &page_data.wall_time {
        trees.push(heaviest_paths(tree, &mut names)?);
    }
    let histogram = |NamedHistogram { name, buckets }: &NamedHistogram| Histogram {
        name: shortened(name),
        series: vec![Series::new(name, buckets)],
    };
    let files: Vec<_> = page_data
        .dataset
        .recordings
        .iter()
        .map(|recording| recording.label.as_str())
        .take(MAX_FILES_IN_SUBTITLE)
        .collect();
    let mut subtitle = files.join(", ");
    if !summary.run.host.is_empty() {
        subtitle += &format!(", recorded on {}", summary.run.host);
    }
    let page = Page {
        title: shortened(&summary::title(&summary.run)),
        subtitle: shortened(&subtitle),
        findings: findings(page_data),
        facts: summary::facts(summary),
        trust: summary.calls.trust.clone(),
        why: page_data.why.as_ref().and_then(why_section),
        timeline: timeline(page_data, &mut names),
        heat: heat_map(&page_data.ranks),
        tables: super::tables::tables(page_data),
        histograms: page_data.histograms.iter().map(histogram).collect(),
        trees,
        names,
    };
    super::write(out, &page)
}
