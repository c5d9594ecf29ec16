//! Each function over the ranks of a parallel job.

use std::io;

use taillight_analysis::ranks::{Member, Ranks};

use super::left_out;
use super::samples::described;
use crate::Screen;
use crate::data::Rows;
use crate::table::Table;
use crate::units::{count, counted, duration, percent};

const FUNCTIONS: usize = 15;
const STRAGGLERS: usize = 8;

fn amount(ranks: &Ranks, samples: f64) -> String {
    ranks.sample_ns.map_or_else(
        || count(samples.round() as u64),
        |ns| duration(ns * samples),
    )
}

pub(crate) fn named(member: &Member) -> String {
    format!(
        "rank {}{}",
        member.rank,
        member
            .host
            .as_ref()
            .map(|host| format!(" on {host}"))
            .unwrap_or_default()
    )
}

fn stragglers(ranks: &Ranks) -> impl Iterator<Item = &Member> {
    ranks
        .stragglers
        .iter()
        .take(STRAGGLERS)
        .filter_map(|&rank| ranks.ranks.iter().find(|it| it.rank == rank))
}

/// The time inside MPI, and who causes it.
pub(crate) fn sentences(ranks: &Ranks) -> Vec<String> {
    let (all, share) = (&ranks.ranks, |it: &Member| {
        it.mpi_samples as f64 / it.samples.max(1) as f64
    });
    let sum = |figure: fn(&Member) -> u64| all.iter().map(|it| figure(it) as f64).sum::<f64>();
    let (least, most) = all
        .iter()
        .map(share)
        .fold((1.0_f64, 0.0_f64), |(least, most), it| {
            (least.min(it), most.max(it))
        });
    let mpi = if most > 0.0 {
        format!(
            "{} of the time is inside MPI, from {} to {} on a rank.",
            percent(sum(|it| it.mpi_samples) / sum(|it| it.samples)),
            percent(least),
            percent(most)
        )
    } else {
        "No sample is known to be inside MPI.".into()
    };
    let worst = stragglers(ranks).next().map(|it| {
        let cause = ranks
            .rows
            .iter()
            .find(|row| !row.in_mpi && row.max_rank == it.rank)
            .map(|row| format!(", with the most extra in {}", row.name));
        format!(
            "The slowest is {}, which works {:.2}× as long as the mean{}.",
            named(it),
            it.work() as f64 * all.len() as f64 / sum(Member::work),
            cause.unwrap_or_default()
        )
    });
    vec![
        mpi,
        worst.unwrap_or("No rank works much longer than the others.".into()),
    ]
}

pub fn print(screen: &mut Screen, ranks: &Ranks, top: Option<usize>) -> io::Result<()> {
    if let Some(rows) = Rows::begin(screen) {
        return rows.all(
            ranks.rows.iter().take(top.unwrap_or(usize::MAX)),
            &ranks.trust,
            ranks,
        );
    } else if ranks.ranks.is_empty() {
        return screen
            .line("No ranks. Record them with `mpirun -n N taillight record -o run -- COMMAND`, and report on run.");
    }
    screen.heading(&counted(ranks.ranks.len() as u64, "rank", "ranks"))?;
    sentences(ranks)
        .iter()
        .try_for_each(|sentence| screen.line(&format!("  {sentence}")))?;
    screen.section(if ranks.sample_ns.is_some() {
        "Self time on a rank"
    } else {
        "Self samples on a rank"
    })?;
    let (mut table, shown) = (
        Table::new(
            &["min", "mean", "max", "imbalance", "max on", "function"],
            &[],
        ),
        top.unwrap_or(FUNCTIONS),
    );
    for row in ranks.rows.iter().take(shown) {
        let name = format!("{}{}", row.name, if row.in_mpi { " (in MPI)" } else { "" });
        table.row(
            [row.min as f64, row.mean, row.max as f64]
                .map(|it| amount(ranks, it))
                .into_iter()
                .chain([
                    format!("{:.2}×", row.imbalance),
                    row.max_rank.to_string(),
                    name,
                ]),
        );
    }
    table.print(screen)?;
    left_out(screen, ranks.rows.len().saturating_sub(shown))?;
    if !ranks.stragglers.is_empty() {
        screen.section(&counted(
            ranks.stragglers.len() as u64,
            "straggler",
            "stragglers",
        ))?;
        let mut table = Table::new(&["working", "in MPI", "rank"], &[]);
        stragglers(ranks).for_each(|it| {
            table.row([
                amount(ranks, it.work() as f64),
                amount(ranks, it.mpi_samples as f64),
                named(it),
            ])
        });
        table.print(screen)?;
    }
    screen.line("")?;
    screen.note("  The imbalance is the maximum over the mean.")?;
    ranks
        .trust
        .sampling
        .iter()
        .try_for_each(|sampling| screen.note(&format!("  {}", described(sampling))))?;
    screen.warnings(&ranks.trust)
}
