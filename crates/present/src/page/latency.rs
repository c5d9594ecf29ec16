//! Builds the page's section on slow instances, from the result of `why`. Its JSON is declared in
//! `page/data.d.ts`.

use std::cmp::Reverse;
use std::collections::HashSet;

use serde_json::{Value, json};
use taillight_analysis::page::chart::Stage;
use taillight_analysis::page::data::PageData;
use taillight_analysis::why::{Cause, Row};

use super::data::thread_key;
use super::names::{Names, shortened};
use crate::causes;
use crate::screen::printable;
use crate::units::{change, counted, duration};
use crate::views::why;

/// A cause is listed if it has this share of its instance. The others share a line.
const LEAST_SHARE: f64 = 0.005;
/// The same, for the causes under a wait.
const LEAST_NESTED_SHARE: f64 = 0.02;

/// `None` if there is nothing to explain. `names` should have the functions of all other sections.
pub fn section(data: &PageData, names: &mut Names) -> Option<Value> {
    let explanation = data.why.as_ref()?;
    let subject = explanation.subject.as_ref()?;
    let usual = why::usual(explanation.rows.first()?);
    let mut slowest = Vec::new();
    for (row, stages) in explanation.rows.iter().zip(&data.chart.stages) {
        slowest.push(slow_instance(row, stages, names));
    }
    let rows = explanation.rows.iter();
    let mut plotted: HashSet<_> = rows.map(|row| [row.time_ns, row.duration_ns]).collect();
    let points = explanation.points.iter();
    let mut points = Vec::from_iter(points.map(|point| [point.time_ns, point.duration_ns]));
    points.retain(|&point| plotted.insert(point));
    let tail = explanation.tail.iter();
    let tail = tail.flat_map(|tail| why::tail_sentences(subject, tail));
    let mut typical = explanation.typical.clone();
    typical.sort_by_key(|cause| Reverse(cause.ns));
    let typical_ns: u64 = typical.iter().map(|cause| cause.ns).sum();
    Some(json!({
        "title": shortened(&why::title(subject)),
        "tail": Vec::from_iter(tail.map(|sentence| printable(&sentence).into_owned())),
        "typical_title": format!("A typical one took {usual}"),
        "typical": cause_list(&typical, typical_ns, LEAST_SHARE, names),
        "slowest": slowest,
        "points": points,
    }))
}

fn slow_instance(row: &Row, stages: &[Stage], names: &mut Names) -> Value {
    let mut headline = why::headline(row);
    if !row.values.is_empty() {
        headline += &format!(" ({})", why::values(row).join(", "));
    }
    let stage = |stage: &Stage| {
        json!({
            "name": names.index(&stage.name),
            "from": stage.time.from,
            "to": stage.time.to,
            "thread": stage.thread.as_ref().map(thread_key),
        })
    };
    let stages = Vec::from_iter(stages.iter().map(stage));
    json!({
        "headline": printable(&headline),
        "root": causes::root_sentence(row).as_deref().map(shortened),
        "thread": thread_key(&row.thread),
        "time": row.time_ns,
        "duration": row.duration_ns,
        "stages": stages,
        "causes": cause_list(&row.causes, row.duration_ns, LEAST_SHARE, names),
    })
}

/// The causes that have `least_share` of `whole_ns`, and then one line for the rest.
fn cause_list(causes: &[Cause], whole_ns: u64, least_share: f64, names: &Names) -> Vec<Value> {
    let is_listed = |cause: &&Cause| cause.ns as f64 >= least_share * whole_ns as f64;
    let (listed, rest): (Vec<_>, Vec<_>) = causes.iter().partition(is_listed);
    let mut list = Vec::new();
    for cause in listed {
        let innermost = cause.place.split(" < ").next();
        let holder = cause.thread.as_ref().zip(cause.during);
        list.push(json!({
            "kind": cause.kind,
            "label": causes::label(cause.kind),
            "text": shortened(&causes::cause_text(cause)),
            "function": innermost.and_then(|name| names.find(name)),
            "ns": cause.ns,
            "time": duration(cause.ns as f64),
            "excess": change(cause.excess_ns as f64),
            "holder": holder.map(|(thread, during)| {
                json!({"thread": thread_key(thread), "from": during.from, "to": during.to})
            }),
            "causes": cause_list(&cause.causes, whole_ns, LEAST_NESTED_SHARE, names),
        }));
    }
    if !list.is_empty() && !rest.is_empty() {
        let ns: u64 = rest.iter().map(|cause| cause.ns).sum();
        let excess_ns: f64 = rest.iter().map(|cause| cause.excess_ns as f64).sum();
        list.push(json!({
            "kind": null,
            "label": "",
            "text": counted(rest.len() as u64, "smaller cause", "smaller causes"),
            "function": null,
            "ns": ns,
            "time": duration(ns as f64),
            "excess": change(excess_ns),
            "holder": null,
            "causes": [],
        }));
    }
    list
}
