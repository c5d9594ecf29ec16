//! Builds the page's heat map of MPI ranks. Its JSON is declared in `page/data.d.ts`.

use serde_json::{Value, json};
use taillight_analysis::ranks::{RankTotals, Ranks};

use super::data::Unit;
use super::names::{Names, shortened};
use crate::units::counted;
use crate::views::ranks;

const MAX_FUNCTIONS: usize = 24;
/// A function has a row if on some rank it has this share of a mean rank's samples. On a scale of its own,
/// a row of a few samples would look like an imbalance.
const LEAST_SHARE: f64 = 0.01;

/// Each function's self time on each rank, under two rows for the ranks' totals. `None` unless there are
/// several ranks.
pub fn heat_map(job: &Ranks, names: &mut Names) -> Option<Value> {
    let functions = ranks::rows_with_self_time(job);
    if job.ranks.len() <= 1 || functions.is_empty() {
        return None;
    }
    let amount = |samples: u64| (samples as f64 * job.sample_ns.unwrap_or(1.0)).round() as u64;
    let totals = |label: &str, samples: fn(&RankTotals) -> u64| {
        let values = Vec::from_iter(job.ranks.iter().map(|rank| amount(samples(rank))));
        json!({"function": null, "qualifier": label, "values": values})
    };
    let mut rows = vec![
        totals("all work outside MPI", RankTotals::work),
        totals("all time in MPI", |rank| rank.mpi_samples),
    ];
    let samples: f64 = job.ranks.iter().map(|rank| rank.samples as f64).sum();
    let least = LEAST_SHARE * samples / job.ranks.len() as f64;
    let major = functions.iter().take_while(|row| row.max as f64 >= least);
    let shown = &functions[..major.count().clamp(1, MAX_FUNCTIONS)];
    for (row, line) in shown.iter().zip(ranks::sheet(job, shown).lines) {
        rows.push(json!({
            "function": names.index(&line.name),
            "qualifier": line.qualifier,
            "values": Vec::from_iter(row.self_by_rank.iter().copied().map(amount)),
        }));
    }
    let column = |totals: &RankTotals| {
        json!({
            "number": totals.rank,
            "label": shortened(&ranks::rank_name(totals)),
            "is_straggler": job.stragglers.contains(&totals.rank),
        })
    };
    let mut notes = ranks::sentences(job);
    if let rest @ 1.. = (functions.len() - shown.len()) as u64 {
        let functions = counted(rest, "more function is", "more functions are");
        notes.push(format!("{functions} in the table of ranks alone."));
    }
    Some(json!({
        "ranks": Vec::from_iter(job.ranks.iter().map(column)),
        "rows": rows,
        "unit": if job.sample_ns.is_some() { Unit::Ns } else { Unit::Count },
        "notes": Vec::from_iter(notes.iter().map(|note| shortened(note))),
    }))
}
