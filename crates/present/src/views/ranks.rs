//! Prints `report --view ranks`: how each function's time is spread over the ranks of an MPI job.

use std::io;

use taillight_analysis::ranks::{RankTotals, Ranks, Row};

use super::footer::{print_left_out, top_rows};
use super::samples::print_sampling;
use crate::data::Rows;
use crate::figure::Figure;
use crate::screen::Screen;
use crate::sheet::{Line, Sheet};
use crate::table::Table;
use crate::units::{count, counted, duration, percent};

const DEFAULT_FUNCTIONS: usize = 15;
const TOTAL_FUNCTIONS: usize = 5;
/// A function is listed with its callees from this imbalance up.
const LEAST_IMBALANCE: f64 = 1.1;
const MAX_STRAGGLERS: usize = 8;

/// A number of samples, as a duration if the time that one sample stands for is known.
fn figure(ranks: &Ranks, samples: f64) -> Figure {
    ranks.sample_ns.map_or_else(
        || Figure::count(samples.round() as u64),
        |ns| Figure::duration(ns * samples),
    )
}

fn amount(ranks: &Ranks, samples: f64) -> String {
    figure(ranks, samples).to_string()
}

/// The rows of the functions that have samples of their own.
pub(crate) fn rows_with_self_time(ranks: &Ranks) -> &[Row] {
    &ranks.rows[..ranks.rows.partition_point(|row| row.max > 0)]
}

/// How the self time of each of `rows` is spread over the ranks.
pub(crate) fn sheet(ranks: &Ranks, rows: &[Row]) -> Sheet {
    let line = |row: &Row| {
        let figures = [
            figure(ranks, row.min as f64),
            figure(ranks, row.mean),
            figure(ranks, row.max as f64),
            Figure::new(row.imbalance, format!("{:.2}×", row.imbalance)),
            Figure::new(row.max_rank.into(), row.max_rank.to_string()),
        ];
        Line {
            qualifier: row.in_mpi.then(|| "in MPI".into()),
            ..Line::new(&row.name, figures)
        }
    };
    let headings = ["min", "mean", "max", "imbalance", "max on"];
    Sheet {
        caveats: vec!["The imbalance is the maximum over the mean.".into()],
        ..Sheet::new("function", &headings, rows.iter().map(line))
    }
}

/// As "rank 3 on node1".
pub(crate) fn rank_name(totals: &RankTotals) -> String {
    format!(
        "rank {}{}",
        totals.rank,
        totals
            .host
            .as_ref()
            .map(|host| format!(" on {host}"))
            .unwrap_or_default()
    )
}

/// The ranks that work much longer than the rest, slowest first.
fn stragglers(ranks: &Ranks) -> impl Iterator<Item = &RankTotals> {
    ranks
        .stragglers
        .iter()
        .take(MAX_STRAGGLERS)
        .filter_map(|&rank| ranks.ranks.iter().find(|totals| totals.rank == rank))
}

/// The findings: the time inside MPI, and which rank keeps the others waiting.
pub(crate) fn sentences(ranks: &Ranks) -> Vec<String> {
    let mut sentences = vec![mpi_sentence(&ranks.ranks), straggler_sentence(ranks)];
    sentences.extend(ranks.late.first().map(|late| {
        let place = late
            .place
            .as_ref()
            .map(|place| format!(", after running {place}"));
        format!(
            "Rank {} came last to {} {}{}. The others each waited {}.",
            late.rank,
            late.call,
            counted(late.count, "time", "times"),
            place.unwrap_or_default(),
            duration(late.ns as f64)
        )
    }));
    sentences
}

fn print_late(screen: &mut Screen, ranks: &Ranks) -> io::Result<()> {
    if ranks.late.is_empty() {
        return Ok(());
    }
    screen.section("Late to collectives")?;
    let mut table = Table::new(
        &[
            "others waited",
            "times",
            "rank",
            "call, and what the rank was running",
        ],
        &[],
    );
    for late in ranks.late.iter().take(MAX_STRAGGLERS) {
        let place = late.place.as_ref().map(|place| format!(", after {place}"));
        let call = format!("{}{}", late.call, place.unwrap_or_default());
        table.row([
            duration(late.ns as f64),
            count(late.count),
            late.rank.to_string(),
            call,
        ]);
    }
    table.print(screen)
}

/// The functions outside MPI whose time with their callees is furthest above its mean on some rank.
fn print_totals(screen: &mut Screen, ranks: &Ranks) -> io::Result<()> {
    let max_of = |row: &Row| row.total_by_rank.iter().copied().max().unwrap_or(0);
    let excess = |row: &Row| max_of(row) as f64 * (1.0 - 1.0 / row.total_imbalance);
    let mut rows = Vec::from_iter(
        ranks
            .rows
            .iter()
            .filter(|row| !row.in_mpi && row.total_imbalance >= LEAST_IMBALANCE),
    );
    if rows.is_empty() {
        return Ok(());
    }
    rows.sort_by(|a, b| excess(b).total_cmp(&excess(a)));
    screen.section("With callees")?;
    let mut table = Table::new(&["mean", "max", "imbalance", "max on", "function"], &[]);
    for row in rows.into_iter().take(TOTAL_FUNCTIONS) {
        let max = max_of(row);
        let index = row
            .total_by_rank
            .iter()
            .position(|&samples| samples == max)
            .unwrap_or(0);
        table.row([
            amount(ranks, max as f64 / row.total_imbalance),
            amount(ranks, max as f64),
            format!("{:.2}×", row.total_imbalance),
            ranks.ranks[index].rank.to_string(),
            row.name.clone(),
        ]);
    }
    table.print(screen)
}

fn total(ranks: &[RankTotals], samples: fn(&RankTotals) -> u64) -> f64 {
    ranks.iter().map(|totals| samples(totals) as f64).sum()
}

fn mpi_sentence(ranks: &[RankTotals]) -> String {
    let mut min_share = 1.0_f64;
    let mut max_share = 0.0_f64;
    for totals in ranks {
        let share = totals.mpi_samples as f64 / totals.samples.max(1) as f64;
        min_share = min_share.min(share);
        max_share = max_share.max(share);
    }
    if max_share == 0.0 {
        return "No sample is known to be inside MPI.".into();
    }
    let in_mpi = total(ranks, |totals| totals.mpi_samples);
    let all = total(ranks, |totals| totals.samples);
    format!(
        "{} of the time is inside MPI, from {} to {} on a rank.",
        percent(in_mpi / all),
        percent(min_share),
        percent(max_share)
    )
}

fn straggler_sentence(ranks: &Ranks) -> String {
    let Some(slowest) = stragglers(ranks).next() else {
        return "No rank works much longer than the others.".into();
    };
    let ratio =
        slowest.work() as f64 * ranks.ranks.len() as f64 / total(&ranks.ranks, RankTotals::work);
    let cause = match &ranks.straggler_place {
        Some(place) => format!(", with the most extra in {place}"),
        None => String::new(),
    };
    format!(
        "The slowest is {}, which works {ratio:.2}× as long as the mean{cause}.",
        rank_name(slowest)
    )
}

pub fn print(screen: &mut Screen, ranks: &Ranks, top: Option<usize>) -> io::Result<()> {
    if let Some(rows) = Rows::begin(screen) {
        return rows.all(
            ranks.rows.iter().take(top.unwrap_or(usize::MAX)),
            &ranks.trust,
            ranks,
        );
    }
    if ranks.ranks.is_empty() {
        return screen
            .line("No ranks. Record them with `mpirun -n N taillight record -o run -- COMMAND`, and report on run.");
    }
    screen.heading(&counted(ranks.ranks.len() as u64, "rank", "ranks"))?;
    screen.indented_lines(&sentences(ranks))?;
    screen.section(if ranks.sample_ns.is_some() {
        "Self time on a rank"
    } else {
        "Self samples on a rank"
    })?;
    let shown = top.unwrap_or(DEFAULT_FUNCTIONS);
    let with_own = rows_with_self_time(ranks);
    let sheet = sheet(ranks, top_rows(with_own, Some(shown)));
    sheet.print_table(screen)?;
    print_left_out(screen, with_own.len().saturating_sub(shown))?;
    print_totals(screen, ranks)?;
    print_late(screen, ranks)?;
    if !ranks.stragglers.is_empty() {
        screen.section(&counted(
            ranks.stragglers.len() as u64,
            "straggler",
            "stragglers",
        ))?;
        let mut table = Table::new(&["working", "in MPI", "rank"], &[]);
        for totals in stragglers(ranks) {
            table.row([
                amount(ranks, totals.work() as f64),
                amount(ranks, totals.mpi_samples as f64),
                rank_name(totals),
            ]);
        }
        table.print(screen)?;
    }
    screen.line("")?;
    sheet.print_notes(screen)?;
    print_sampling(screen, &ranks.trust)?;
    screen.warnings(&ranks.trust)
}
