//! What choosing a row of `taillight top` opens: its callers or its causes.

use std::io;

use taillight_analysis::live::{Function, LatencyHistory, OutlierGroup, Overview, Thread};
use taillight_analysis::samples::Part;
use taillight_analysis::waits;
use taillight_analysis::why::{Of, Row};

use super::lines;
use super::panels::{PanelKind, history, latency_name, wait_text};
use crate::screen::Screen;
use crate::statistic::Statistic;
use crate::table::Table;
use crate::units::{count, counted, duration, percent};
use crate::views::waits::describe_holder;
use crate::views::why::{headline, print_causes};

/// The lines for row `index` of a panel. The first is a title.
pub fn details(overview: &Overview, kind: PanelKind, index: usize, width: usize) -> Vec<String> {
    lines(width, |screen| match kind {
        PanelKind::Latencies => print_latency(screen, &overview.latencies[index], overview),
        PanelKind::Outliers => print_outliers(screen, &overview.outliers[index]),
        PanelKind::Functions => print_function(screen, &overview.functions[index]),
        PanelKind::Waits => print_wait(screen, &overview.waits[index]),
        PanelKind::Threads => print_thread(screen, &overview.threads[index]),
    })
}

fn print_instance(screen: &mut Screen, lead: &str, row: &Row) -> io::Result<()> {
    screen.line("")?;
    screen.paragraph(lead, &headline(row))?;
    print_causes(screen, row)
}

fn print_latency(screen: &mut Screen, row: &LatencyHistory, overview: &Overview) -> io::Result<()> {
    let latency = &row.latency;
    let name = latency_name(latency);
    screen.heading(&format!("{} of {name}", count(latency.count)))?;
    screen.line("")?;
    let mut table = Table::new(&["", "", "each second"], &[]);
    for (label, statistic) in [
        ("p50", Statistic::P50),
        ("p90", Statistic::P90),
        ("p99", Statistic::P99),
        ("p99.9", Statistic::P999),
        ("max", Statistic::Max),
    ] {
        table.row([
            label.into(),
            statistic.format(&latency.timing),
            history(row, statistic, usize::MAX),
        ]);
    }
    table.print(screen)?;
    // Outliers are not matched by name to a row of busy periods, which lists them all.
    let is_of_row = |outlier: &&Row| latency.of == Of::BusyPeriods || outlier.name == latency.name;
    let outliers = overview.outliers.iter().map(|group| &group.slowest);
    for outlier in outliers.filter(is_of_row) {
        print_instance(screen, "", outlier)?;
    }
    Ok(())
}

fn print_outliers(screen: &mut Screen, group: &OutlierGroup) -> io::Result<()> {
    screen.heading("Outliers with one root cause")?;
    print_instance(screen, "The slowest: ", &group.slowest)?;
    if group.latest.time_ns != group.slowest.time_ns {
        print_instance(screen, "The latest: ", &group.latest)?;
    }
    Ok(())
}

fn print_parts(screen: &mut Screen, title: &str, parts: &[Part]) -> io::Result<()> {
    if parts.is_empty() {
        return Ok(());
    }
    screen.line("")?;
    let mut table = Table::new(&["share", "samples", title], &[]);
    for part in parts {
        table.row([percent(part.share), count(part.samples), part.name.clone()]);
    }
    table.print(screen)
}

fn print_function(screen: &mut Screen, function: &Function) -> io::Result<()> {
    let row = &function.row;
    let module = row.module.as_ref().map(|module| format!(", in {module}"));
    let title = format!("{}{}", row.name, module.unwrap_or_default());
    screen.paragraph(&format!("{} ", percent(row.share)), &title)?;
    if row.estimated {
        screen.line("")?;
        screen.paragraph(
            "  ",
            "This is CPU time that has no samples, so it has no callers. Root may sample the kernel.",
        )?;
    }
    print_parts(screen, "called from", &function.callers)?;
    print_parts(screen, "counted with it", &row.under)
}

fn print_wait(screen: &mut Screen, row: &waits::Row) -> io::Result<()> {
    let lead = format!("{} ", duration(row.total_ns as f64));
    screen.paragraph(&lead, &wait_text(row))?;
    screen.line("")?;
    for holder in &row.by {
        screen.paragraph("  ", &describe_holder(holder, row))?;
    }
    match (row.idle, row.by.is_empty()) {
        (true, _) => screen.paragraph("  ", "Threads wait here for their next piece of work."),
        (false, true) => screen.paragraph("  ", "No recorded thread was found to hold it up."),
        (false, false) => Ok(()),
    }
}

fn print_thread(screen: &mut Screen, thread: &Thread) -> io::Result<()> {
    let row = &thread.row;
    screen.heading(&row.thread.to_string())?;
    if let (Some(blocks), Some(preemptions)) = (row.blocks, row.preemptions) {
        screen.line("")?;
        screen.line(&format!(
            "  It blocked {}, and was preempted {}.",
            counted(blocks, "time", "times"),
            counted(preemptions, "time", "times")
        ))?;
    }
    print_parts(screen, "where its samples landed", &thread.functions)
}
