//! The tables of `taillight top`. The heading of each table's last column is also its title.

use taillight_analysis::live::{Latency, LatencyHistory, Overview, ThreadState};
use taillight_analysis::waits;
use taillight_analysis::why::{Of, Row};

use super::lines;
use crate::causes::cause_words;
use crate::findings::parenthesized_remark;
use crate::names::brief;
use crate::statistic::Statistic;
use crate::table::Table;
use crate::units::{duration, or_dash, percent, rate, sparkline};
use crate::views::waits::{chief_holder, describe, describe_holder};

/// A row's sparkline is at most the screen's width divided by this.
const SPARKLINE_WIDTH_DIVISOR: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PanelKind {
    Latencies,
    Outliers,
    Functions,
    Waits,
    Threads,
}

impl PanelKind {
    /// From the top of the screen down.
    pub const ALL: [Self; 5] = [
        Self::Latencies,
        Self::Outliers,
        Self::Functions,
        Self::Waits,
        Self::Threads,
    ];
}

/// One table.
pub struct Panel {
    /// The columns' headings, or if there are no rows a line that says so.
    pub heading: String,
    /// One for each row of the overview's list, in order.
    pub rows: Vec<String>,
}

/// The table of `kind`, fitted to `width` columns. Each line starts with a space, where a cursor can go.
pub fn panel(overview: &Overview, kind: PanelKind, width: usize) -> Panel {
    let (table, if_empty) = match kind {
        PanelKind::Latencies => (
            latencies(overview, width),
            "Latency: no request, span or busy period has ended",
        ),
        PanelKind::Outliers => (outliers(overview), "Outliers: none"),
        PanelKind::Functions => (functions(overview), "Functions: no samples"),
        PanelKind::Waits => (waits(overview), "Waits: none"),
        PanelKind::Threads => (threads(overview), "Threads: none were seen"),
    };
    let mut rows = lines(width, |screen| table.print(screen));
    let heading = rows.remove(0);
    Panel {
        heading: match rows.is_empty() {
            true => format!("  {if_empty}"),
            false => heading,
        },
        rows,
    }
}

pub(super) fn latency_name(latency: &Latency) -> String {
    match latency.of {
        Of::BusyPeriods => format!("busy periods, between waits in {}", brief(&latency.name)),
        _ => brief(&latency.name),
    }
}

/// A sparkline of `statistic`, with one bar for each of the last `most` intervals.
pub(super) fn history(row: &LatencyHistory, statistic: Statistic, most: usize) -> String {
    let timings = &row.timings[row.timings.len().saturating_sub(most)..];
    let figures = timings
        .iter()
        .map(|timing| Some(statistic.of(&timing.raw()?)));
    sparkline(&Vec::from_iter(figures))
}

fn latencies(overview: &Overview, width: usize) -> Table<'static> {
    let headings = [
        "rate",
        "p50",
        "p99",
        "p99.9",
        "max",
        "p99 history",
        "Latency of",
    ];
    let mut table = Table::new(&headings, &["p99.9", "rate"]);
    for row in &overview.latencies {
        let latency = &row.latency;
        let per_second = latency.count as f64 * 1e9 / overview.time.length().max(1) as f64;
        table.row([
            rate(per_second),
            Statistic::P50.format(&latency.timing),
            Statistic::P99.format(&latency.timing),
            Statistic::P999.format(&latency.timing),
            Statistic::Max.format(&latency.timing),
            history(row, Statistic::P99, width / SPARKLINE_WIDTH_DIVISOR),
            latency_name(latency),
        ]);
    }
    table
}

/// The root cause comes first, since the end of a line may be cut off.
fn outlier_text(row: &Row) -> String {
    let Some(root) = &row.root else {
        return brief(&row.name);
    };
    let mut text = cause_words(&root.cause);
    if root.thread != row.thread {
        let probably = if root.inferred { "probably " } else { "" };
        text = format!("{probably}{}: {text}", root.thread.thread);
    }
    brief(&format!("{text}, in {} on {}", row.name, row.thread.thread))
}

fn outliers(overview: &Overview) -> Table<'static> {
    let headings = ["slowest", "latest", "ago", "Outliers, by root cause"];
    let mut table = Table::new(&headings, &["latest"]);
    let took = |row: &Row| {
        let at_least = if row.partial { "≥" } else { "" };
        format!("{at_least}{}", duration(row.duration_ns as f64))
    };
    for group in &overview.outliers {
        let ended_ns = group.latest.time_ns + group.latest.duration_ns;
        table.row([
            took(&group.slowest),
            took(&group.latest),
            format!(
                "{} s",
                overview.time.to.saturating_sub(ended_ns) / 1_000_000_000
            ),
            outlier_text(&group.slowest),
        ]);
    }
    table
}

fn functions(overview: &Overview) -> Table<'static> {
    let mut table = Table::new(&["share", "Functions, by samples"], &[]);
    for function in &overview.functions {
        let row = &function.row;
        let about = if row.estimated { "~" } else { "" };
        table.row([
            format!("{about}{}", percent(row.share)),
            brief(&row.name) + &parenthesized_remark(row),
        ]);
    }
    table
}

pub(super) fn wait_text(row: &waits::Row) -> String {
    match row.idle {
        true => format!("idle in {}", describe(row)),
        false => describe(row),
    }
}

fn waits(overview: &Overview) -> Table<'static> {
    let mut table = Table::new(&["asleep", "Waits, with the idle last"], &[]);
    for row in &overview.waits {
        let mut text = wait_text(row);
        if let Some(holder) = chief_holder(row) {
            text += &format!(", {}", describe_holder(holder, row));
        }
        table.row([duration(row.total_ns as f64), brief(&text)]);
    }
    table
}

fn state_name(state: ThreadState) -> String {
    match state {
        ThreadState::Running => "running",
        ThreadState::Preempted => "preempted",
        ThreadState::Blocked => "blocked",
        ThreadState::Ended => "ended",
    }
    .into()
}

fn threads(overview: &Overview) -> Table<'static> {
    let headings = ["running", "preempted", "blocked", "now", "Threads"];
    let mut table = Table::new(&headings, &["blocked"]);
    let share = |ns: u64| percent((ns as f64 / overview.time.length().max(1) as f64).min(1.0));
    for thread in &overview.threads {
        let row = &thread.row;
        table.row([
            or_dash(row.cpu_ns, share),
            or_dash(row.preempted_ns, share),
            or_dash(row.blocked_ns, share),
            or_dash(thread.state, state_name),
            row.thread.to_string(),
        ]);
    }
    table
}
