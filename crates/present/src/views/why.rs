//! Prints `taillight why`: the slowest calls, spans, requests or stalls, and the causes of each one's
//! time. An *excess* is a cause's time beyond what that cause takes in typical instances.

use std::io;

use serde::Serialize;
use taillight_analysis::requests::full_name;
use taillight_analysis::why::{Cause, ELSEWHERE, Kind, Of, PeriodGroup, Row, Subject, Tail, Why};

use super::footer::{command, print_next};
use crate::causes::{cause_text, cause_words, label, root_sentence};
use crate::data::Rows;
use crate::names::brief;
use crate::screen::{Format, Screen};
use crate::statistic::Statistic;
use crate::table::Table;
use crate::units::{change, counted, duration, estimate, moment, or_dash};

/// A cause gets its own row if it has this share of the excess, or [`MIN_TIME_SHARE`] of the duration.
const MIN_EXCESS_SHARE: f64 = 0.02;
const MIN_TIME_SHARE: f64 = 0.1;
/// A nested cause gets its own row if it has this share of the duration.
const MIN_CHAIN_SHARE: f64 = 0.04;
/// How many causes the sentence about the tail names.
const MAX_TAIL_PARTS: usize = 5;

/// CSV has a row for each cause, where JSON nests the causes.
#[derive(Serialize)]
struct CsvRow<'a> {
    name: &'a str,
    id: Option<u64>,
    time_ns: u64,
    duration_ns: u64,
    typical_ns: u64,
    kind: Kind,
    r#where: &'a str,
    ns: u64,
    excess_ns: i64,
    count: Option<u64>,
    by: &'a Option<String>,
    detail: &'a Option<String>,
    values: Vec<String>,
    object: &'a Option<String>,
    /// These three are of the instance's root cause, and are set in the row of its first cause.
    root_kind: Option<Kind>,
    root_where: Option<&'a str>,
    root_thread: Option<String>,
    label: &'a Option<String>,
}

/// The fields that JSON has beside its rows.
#[derive(Serialize)]
struct JsonExtras<'a> {
    #[serde(flatten)]
    why: &'a Why,
    next: &'a [String],
}

/// Adds the causes under `parent` that take at least `least_ns`, and one row for the others.
fn add_chain(table: &mut Table, parent: &Cause, depth: usize, least_ns: f64) {
    let indent = "  ".repeat(depth);
    let (shown, rest): (Vec<_>, Vec<_>) = parent
        .causes
        .iter()
        .partition(|cause| cause.ns as f64 >= least_ns);
    for cause in &shown {
        table.row([
            duration(cause.ns as f64),
            String::new(),
            format!("{indent}{}", cause_text(cause)),
        ]);
        add_chain(table, cause, depth + 1, least_ns);
    }
    if !shown.is_empty() && !rest.is_empty() {
        let ns = rest.iter().map(|cause| cause.ns as f64).sum();
        table.row([duration(ns), String::new(), format!("{indent}all else")]);
    }
}

/// The median, as every other view gives it.
pub(crate) fn usual(row: &Row) -> String {
    estimate(row.corrected_typical_ns as f64, row.typical_ns as f64)
}

/// The instance's duration, as "2.10 ms", or "at least 2.10 ms" if only a part of it was seen.
pub(crate) fn took(row: &Row) -> String {
    let at_least = if row.partial { "at least " } else { "" };
    format!("{at_least}{}", duration(row.duration_ns as f64))
}

/// One line on a slow instance: how long it took, when and on which thread.
pub fn headline(row: &Row) -> String {
    let took = took(row);
    let when = moment(row.time_ns, 6);
    let is_stall = row.typical_ns == 0 && row.name == row.thread.thread;
    if is_stall {
        return format!("{} stalled for {took} at {when}", row.thread);
    }
    let id = match row.id {
        Some(id) if !row.is_span_id => format!(" {id}"),
        _ => String::new(),
    };
    let usual = usual(row);
    format!(
        "{}{id} took {took}, not the usual {usual}, at {when} on {}",
        full_name(&row.name, row.label.as_deref()),
        row.thread
    )
}

/// Each of a call's values, as "ret = 32".
pub fn values(row: &Row) -> Vec<String> {
    let values = row.values.iter();
    values
        .map(|value| format!("{} = {}", value.what, value.text))
        .collect()
}

/// Prints one instance's values, and the table of its causes. The small ones share a row.
pub(super) fn print_causes(screen: &mut Screen, row: &Row) -> io::Result<()> {
    screen.indented_lines(&values(row))?;
    screen.indented_lines(root_sentence(row).as_slice())?;
    let whole = row.duration_ns as f64;
    let excess = row.duration_ns.saturating_sub(row.typical_ns) as f64;
    let matters = |cause: &&Cause| {
        cause.excess_ns.abs() as f64 >= MIN_EXCESS_SHARE * excess
            || cause.ns as f64 >= MIN_TIME_SHARE * whole
    };
    let (shown, rest): (Vec<_>, Vec<_>) = row.causes.iter().partition(matters);
    let mut table = Table::new(&["time", "excess", "cause"], &[]);
    for cause in shown {
        table.row([
            duration(cause.ns as f64),
            change(cause.excess_ns as f64),
            cause_text(cause),
        ]);
        add_chain(&mut table, cause, 1, MIN_CHAIN_SHARE * whole);
    }
    if !rest.is_empty() {
        let sum = |figure: fn(&Cause) -> f64| rest.iter().copied().map(figure).sum();
        table.row([
            duration(sum(|cause| cause.ns as f64)),
            change(sum(|cause| cause.excess_ns as f64)),
            "all else".into(),
        ]);
    }
    table.print(screen)
}

/// The excess of some causes in the tail, taken together.
struct TailPart {
    name: String,
    excess_ns: i64,
}

/// The tail's largest excesses, as "2 ms in parse". Code counts by function, and other causes by kind.
fn largest_tail_parts(tail: &Tail) -> Vec<String> {
    let mut parts: Vec<TailPart> = Vec::new();
    for cause in &tail.causes {
        let name = match cause.kind {
            Kind::Code if cause.place == ELSEWHERE => "in other code".into(),
            Kind::Code => format!("in {}", brief(&cause.place)),
            Kind::PageFaults => "in page faults".into(),
            Kind::Recorder => "from the recorder".into(),
            Kind::Awaiting => cause_words(cause),
            Kind::Executor => "waiting for the executor".into(),
            kind => label(kind).into(),
        };
        let excess_ns = cause.excess_ns;
        match parts.iter_mut().find(|part| part.name == name) {
            Some(part) => part.excess_ns += excess_ns,
            None => parts.push(TailPart { name, excess_ns }),
        }
    }
    parts.sort_by_key(|part| -part.excess_ns);
    let total_ns: f64 = parts.iter().map(|part| part.excess_ns.max(0) as f64).sum();
    parts
        .iter()
        .take(MAX_TAIL_PARTS)
        .filter(|part| part.excess_ns as f64 > MIN_EXCESS_SHARE * total_ns)
        .map(|part| format!("{} {}", duration(part.excess_ns as f64), part.name))
        .collect()
}

/// What the whole tail has in common, as sentences.
pub fn tail_sentences(subject: &Subject, tail: &Tail) -> Vec<String> {
    let excess = duration(
        tail.causes
            .iter()
            .map(|cause| cause.excess_ns)
            .sum::<i64>()
            .max(0) as f64,
    );
    let mut first = match subject.of {
        Of::Stalls | Of::Deadlocks => format!("A stall takes {excess} on average"),
        _ => format!(
            "On average, the slowest {}% take {excess} longer than usual",
            (1000.0 - 10.0 * tail.percentile).round() / 10.0
        ),
    };
    let parts = largest_tail_parts(tail);
    if !parts.is_empty() {
        first += &format!(": {}", parts.join(", "));
    }
    let mut sentences = vec![first + "."];
    if let Some(ns) = tail.period_ns {
        sentences.push(format!(
            "The outliers are periodic, and come every {}.",
            duration(ns as f64)
        ));
    }
    if let Some(ns) = tail.warm_up_until_ns {
        sentences.push(format!(
            "The worst outliers are all in warm-up, before {}.",
            moment(ns, 3)
        ));
    }
    sentences
}

/// What is being explained, with its count and percentiles.
pub fn title(subject: &Subject) -> String {
    let p50 = Statistic::P50.format(&subject.timing);
    let p99 = Statistic::P99.format(&subject.timing);
    // As in the slowest one's headline, where the hooks' cost is one of the causes.
    let max = or_dash(subject.timing.raw(), |raw| duration(raw.max as f64));
    let noun = match subject.of {
        Of::Calls => "call",
        Of::Spans => "span",
        Of::Requests => "request",
        Of::BusyPeriods => "busy period",
        Of::Stalls => "stall",
        Of::Deadlocks => "wait",
    };
    let name = match (subject.of, &subject.name) {
        (Of::BusyPeriods, Some(places)) => &format!("Between waits for work in {places}"),
        (Of::Deadlocks, _) => "Locks that could not be taken",
        (_, Some(name)) => &full_name(name, subject.label.as_deref()),
        (_, None) => "With no calls or requests to go by",
    };
    format!(
        "{name}: {}, p50 {p50}, p99 {p99}, max {max}",
        counted(subject.count, noun, &format!("{noun}s"))
    )
}

/// As "pieces of work on worker and 3 more threads".
pub(crate) fn describe_group(group: &PeriodGroup) -> String {
    let more = match group.threads as u64 - 1 {
        0 => String::new(),
        more => format!(" and {}", counted(more, "more thread", "more threads")),
    };
    format!("pieces of work on {}{more}", group.thread)
}

/// Suggests skipping the warm-up, reading the slowest instance's events, and explaining other names.
fn next_commands(why: &Why, files: &[String]) -> Vec<String> {
    // `moment` rounds down, so the later bounds get one unit of their last decimal added.
    const MICROSECOND: u64 = 1000;
    const MILLISECOND: u64 = 1_000_000;
    let mut commands = Vec::new();
    if let Some(tail) = &why.tail
        && let Some(ns) = tail.warm_up_until_ns
    {
        commands.push(command(
            "why",
            files,
            &["--from", &moment(ns + MILLISECOND, 3)],
        ));
    }
    if let Some(slowest) = why.rows.first() {
        let pid = slowest.thread.pid.to_string();
        let from = moment(slowest.time_ns, 6);
        let to = moment(slowest.time_ns + slowest.duration_ns + MICROSECOND, 6);
        let flags = [
            "--view", "events", "--pid", &pid, "--from", &from, "--to", &to,
        ];
        commands.push(command("report", files, &flags));
    }
    for label in &why.other_labels {
        commands.push(command("why", files, &["--label", label]));
    }
    for name in &why.others {
        commands.push(command("why", files, &["--name", name]));
    }
    commands
}

fn csv_rows(row: &Row) -> impl Iterator<Item = CsvRow<'_>> {
    let roots = std::iter::once(row.root.as_ref()).chain(std::iter::repeat(None));
    row.causes
        .iter()
        .zip(roots)
        .map(move |(cause, root)| CsvRow {
            name: &row.name,
            id: row.id,
            time_ns: row.time_ns,
            duration_ns: row.duration_ns,
            typical_ns: row.typical_ns,
            kind: cause.kind,
            r#where: &cause.place,
            ns: cause.ns,
            excess_ns: cause.excess_ns,
            count: cause.count,
            by: &cause.by,
            detail: &cause.detail,
            values: values(row),
            object: &cause.object,
            root_kind: root.map(|root| root.kind),
            root_where: root.map(|root| root.place.as_str()),
            root_thread: root.map(|root| root.thread.to_string()),
            label: &row.label,
        })
}

/// `files` are the arguments that name the recordings, for the suggested commands.
pub fn print(screen: &mut Screen, why: &Why, files: &[String]) -> io::Result<()> {
    let commands = next_commands(why, files);
    let is_csv = screen.format == Format::Csv;
    if let Some(rows) = Rows::begin(screen) {
        if is_csv {
            return rows.all(why.rows.iter().flat_map(csv_rows), &why.trust, &());
        }
        let extras = JsonExtras {
            why,
            next: &commands,
        };
        return rows.all(&why.rows, &why.trust, &extras);
    }
    let Some(subject) = &why.subject else {
        screen
            .line("Nothing to explain: no call, span or request was seen from start to end, and no thread stalled.")?;
        screen.note(
            "A function that only samples show has no durations. Trace it, mark it as a span, or use `record --probe`.",
        )?;
        return screen.warnings(&why.trust);
    };
    screen.heading(&title(subject))?;
    if subject.groups.len() > 1 {
        for group in &subject.groups {
            let usual = Statistic::P50.format(&group.timing);
            screen.note(&format!(
                "  The {} usually take {usual}.",
                describe_group(group)
            ))?;
        }
    }
    if let Some(tail) = &why.tail {
        screen.indented_lines(&tail_sentences(subject, tail))?;
    }
    for row in &why.rows {
        screen.section(&headline(row))?;
        print_causes(screen, row)?;
    }
    if !why.rows.is_empty() && subject.of.has_typical() {
        screen.line("")?;
        screen.note(
            "  The times add up to the duration. The excess is how much longer a cause took than it usually does.",
        )?;
    }
    if subject.of == Of::BusyPeriods {
        screen.note("  No requests are marked, so these are busy periods: a thread's time from one wait for work to the next.")?;
        screen.note("  --thread chooses other threads, and --name a function.")?;
    }
    screen.warnings(&why.trust)?;
    print_next(screen, &commands)
}
