//! The page of `taillight view`.

use std::io::{self, Write};

use serde_json::{Value, json};
use taillight_analysis::page::chart::{Content, Segment};
use taillight_analysis::page::data::PageData;
use taillight_analysis::why::{Cause, Row, Why};
use taillight_analysis::{Symbol, counters, tree};

use super::data::{Histogram, MOST_NODES, Names, Page, Series, Tree, Unit, shortened};
use crate::printable;
use crate::units::{duration, estimate, percent};
use crate::views::{ranks, summary, why};

const MOST_GRAPHS: usize = 24;

fn findings(
    PageData {
        summary,
        why,
        ranks: job,
        ..
    }: &PageData,
) -> Vec<String> {
    let slowest = summary.why.iter().filter_map(|row| {
        let cause = row.causes.first()?;
        Some(format!(
            "{}: {} {} {}.",
            why::headline(row),
            duration(cause.ns as f64),
            why::label(cause.kind),
            why::described(cause)
        ))
    });
    let tail = why
        .iter()
        .filter(|_| summary.why.is_some())
        .flat_map(|it| it.subject.iter().zip(&it.tail))
        .flat_map(|it| why::tail(it.0, it.1));
    let busiest = summary
        .calls
        .rows
        .iter()
        .filter(|row| !row.muted && summary.samples.is_empty())
        .max_by_key(|row| row.self_ns);
    let busiest = busiest.map(|row| {
        format!(
            "The most self time is in {}: {}.",
            row.name,
            estimate(row.self_ns as f64, row.raw_self_ns as f64)
        )
    });
    let hottest = summary.samples.first().map(|row| {
        format!(
            "The most samples are in {}: {}.",
            row.name,
            percent(row.self_share)
        )
    });
    let path = summary
        .same_path
        .as_ref()
        .map(|path| summary::one_path(path).join(" "));
    let is_other = |it: &&taillight_analysis::Outlier| {
        summary.why.as_ref().is_none_or(|row| row.name != it.name)
    };
    let outliers = summary
        .outliers
        .iter()
        .filter(is_other)
        .map(|it| summary::outlier(it) + ".");
    (job.ranks.len() > 1)
        .then(|| ranks::sentences(job))
        .into_iter()
        .flatten()
        .chain(slowest)
        .chain(tail)
        .chain(path)
        .chain(hottest)
        .chain(busiest)
        .chain(outliers)
        .map(|text| printable(&text).into())
        .collect()
}

fn explained(it: &Why) -> Option<Value> {
    let cause = |it: &Cause| json!({"kind": it.kind, "label": why::label(it.kind), "text": printable(&why::described(it)), "ns": it.ns, "excess": it.excess_ns});
    let causes = |causes: &[Cause]| causes.iter().map(cause).collect::<Value>();
    let slow = |row: &Row| {
        json!({
            "headline": printable(&why::headline(row)), "pid": row.thread.pid, "tid": row.thread.tid,
            "time": row.time_ns, "duration": row.duration_ns, "causes": causes(&row.causes),
        })
    };
    Some(json!({
        "title": printable(&why::title(it.subject.as_ref()?)), "typical": causes(&it.typical), "median": it.rows.first()?.typical_ns,
        "slowest": it.rows.iter().map(slow).collect::<Value>(), "points": it.points,
    }))
}

fn timeline(
    PageData {
        dataset,
        chart,
        canvases,
        counters,
        ..
    }: &PageData,
    names: &mut Names,
) -> Option<Value> {
    canvases.first().filter(|overview| {
        !overview.rows.is_empty() && overview.window.to > overview.window.from
    })?;
    let mut row = |content: Content, segments: &[Segment]| {
        let (mut numbers, mut last) = (Vec::new(), 0);
        for it in segments {
            let is_named = !matches!(content, Content::States | Content::Gaps);
            let name = if is_named {
                names.index(dataset.catalog.name(Symbol(it.name)))
            } else {
                it.name.into()
            };
            let from = it.from.max(last);
            numbers.extend([
                from - std::mem::replace(&mut last, from),
                it.to.saturating_sub(from),
                name,
                it.count,
            ]);
        }
        numbers
    };
    let canvases: Value = canvases
        .iter()
        .map(|canvas| {
            let lanes = canvas.rows.iter().zip(&chart.lanes);
            let rows: Vec<Vec<_>> =
                lanes.map(|(rows, lane)| rows.iter().map(|it| row(lane.content, it)).collect()).collect();
            json!({"from": canvas.window.from, "to": canvas.window.to, "grain": canvas.grain_ns, "rows": rows})
        })
        .collect();
    let lanes = chart.lanes.iter().map(|it| json!({"content": it.content, "pid": it.thread.pid, "tid": it.thread.tid, "thread": shortened(&it.thread.rank.map_or(it.thread.thread.clone(), |rank| format!("rank {rank}: {}", it.thread.thread)))}));
    let graphs = counters.rows.iter().filter(|row| row.total.is_some_and(|total| total != 0.0)).take(MOST_GRAPHS).map(|row| {
        let unit = if row.unit == counters::Unit::Ns { Unit::Ns } else { Unit::Count };
        json!({"name": shortened(&row.name), "unit": unit, "from": row.from_ns, "interval": row.interval_ns, "values": row.values})
    });
    Some(
        json!({"lanes": lanes.collect::<Value>(), "canvases": canvases, "graphs": graphs.collect::<Value>(), "left_out": chart.threads_left_out}),
    )
}

fn heat(job: &taillight_analysis::ranks::Ranks) -> Option<Value> {
    let values = |samples: &[u64]| {
        samples
            .iter()
            .map(|&it| (it as f64 * job.sample_ns.unwrap_or(1.0)) as u64)
            .collect::<Vec<_>>()
    };
    let rows: Value = job
        .rows
        .iter()
        .map(|row| json!({"name": shortened(&row.name), "values": values(&row.self_by_rank)}))
        .collect();
    let labels: Value = job
        .ranks
        .iter()
        .map(|it| shortened(&ranks::named(it)))
        .collect();
    (job.ranks.len() > 1 && !job.rows.is_empty())
        .then(|| json!({"ranks": labels, "rows": rows, "unit": job.sample_ns.map_or(Unit::Count, |_| Unit::Ns)}))
}

fn weighted(tree: &tree::Tree, names: &mut Names) -> io::Result<Tree> {
    let (least, mut nodes) = (tree.least_weight(MOST_NODES), Vec::new());
    tree.walk(|row| {
        if row.weight >= least && nodes.len() < 2 * MOST_NODES {
            let (depth, total, own) = (
                row.path.len() - 1,
                row.total_ns.unwrap_or(row.count),
                row.self_ns.unwrap_or(row.own_count),
            );
            nodes.push((
                depth,
                names.index(row.path[depth]),
                row.count,
                total,
                own,
                None,
            ));
        }
        io::Result::Ok(())
    })?;
    let (title, counted) = if tree.is_of_samples {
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

pub fn write(out: &mut dyn Write, page_data: &PageData) -> io::Result<()> {
    let (summary, mut names) = (&page_data.summary, Names::default());
    let mut trees = page_data
        .trees
        .iter()
        .map(|tree| weighted(tree, &mut names))
        .collect::<io::Result<Vec<_>>>()?;
    trees.retain(|tree| !tree.nodes.is_empty());
    // With functions muted, samples say more of where the time went.
    if summary.run.muted_functions > 0 {
        trees.reverse();
    }
    let histogram = |(name, buckets): &(String, Vec<_>)| Histogram {
        name: shortened(name),
        series: vec![Series::new(name, buckets)],
    };
    let files: Vec<_> = page_data
        .dataset
        .recordings
        .iter()
        .map(|input| input.label.as_str())
        .take(3)
        .collect();
    let host = Some(&summary.run.host)
        .filter(|host| !host.is_empty())
        .map(|host| format!(", recorded on {host}"));
    let page = Page {
        title: shortened(&summary::title(&summary.run)),
        subtitle: shortened(&(files.join(", ") + &host.unwrap_or_default())),
        findings: findings(page_data),
        facts: summary::facts(summary),
        trust: summary.calls.trust.clone(),
        why: page_data.why.as_ref().and_then(explained),
        timeline: timeline(page_data, &mut names),
        heat: heat(&page_data.ranks),
        tables: super::tables::tables(page_data),
        histograms: page_data.histograms.iter().map(histogram).collect(),
        trees,
        names,
    };
    super::write(out, &page)
}
