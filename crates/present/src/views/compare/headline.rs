//! The sentences that open a comparison: the verdict, each gate's result, and every clear regression.
//!
//! A *side* is a set of runs. Each later side is compared with the first.

use taillight_analysis::compare::{Category, Comparison, Metric, Row, Verdict};

use super::{amount, gates, metric_label, percent_change, row_label};
use crate::units::{change, count, counted};

/// How many things the first sentence names as faster, and how many as slower.
const MAX_IN_VERDICT: usize = 3;
/// How many slower functions and system calls get a sentence. The rest are counted.
const MAX_FUNCTIONS_TOLD: usize = 8;

/// The findings for the `rows` of one side, of which the first row is the main figure. The first
/// sentence is the verdict, without a full stop.
pub(crate) fn sentences(comparison: &Comparison, rows: &[Row]) -> Vec<String> {
    let main = &rows[0];
    let mut sentences = vec![verdict_sentence(comparison, rows)];
    if main.category == Category::Run
        && let Some(ratio) = main.ratio
    {
        sentences.push(ratio_sentence(comparison, main, ratio));
    }
    // A gate says how many runs it needs itself.
    if comparison.gates.is_empty()
        && let Some(runs) = main.runs_needed
    {
        sentences.push(format!(
            "About {} runs each would tell whether {} changed.",
            count(runs),
            row_label(main)
        ));
    }
    let largest_change = rows.iter().find(|row| {
        row.category.is_part_of_run()
            && row.has_changed()
            && matches!(row.metric, Metric::CpuNs | Metric::SelfNs)
    });
    if let Some(row) = largest_change {
        sentences.push(format!(
            "The largest change is {} in {}.",
            change(row.after - row.before),
            row_label(row)
        ));
    }
    let is_told = |row: &Row| {
        (std::ptr::eq(row, main) && row.category == Category::Run)
            || largest_change.is_some_and(|told| std::ptr::eq(row, told))
    };
    let regressions = rows
        .iter()
        .filter(|row| row.verdict == Verdict::Slower && !is_told(row));
    let (functions, others): (Vec<_>, Vec<_>) = by_subject(regressions)
        .into_iter()
        .partition(|group| group[0].category.is_part_of_run());
    for group in others
        .iter()
        .chain(functions.iter().take(MAX_FUNCTIONS_TOLD))
    {
        sentences.push(regression_sentence(group));
    }
    if functions.len() > MAX_FUNCTIONS_TOLD {
        sentences.push(format!(
            "Slower: {} more of the functions and system calls, which a larger --top shows.",
            functions.len() - MAX_FUNCTIONS_TOLD
        ));
    }
    for gate in comparison.gates.iter().filter(|it| it.side == main.side) {
        sentences.extend(gates::sentences(gate));
    }
    sentences
}

/// Groups the rows of each request, function or the like. Requests come first. Each figure of the whole
/// run is a subject by itself.
fn by_subject<'a>(rows: impl Iterator<Item = &'a Row>) -> Vec<Vec<&'a Row>> {
    let mut groups: Vec<Vec<&Row>> = Vec::new();
    for row in rows {
        let own_group = groups.iter_mut().find(|group| {
            let first = group[0];
            row.category != Category::Run
                && first.category == row.category
                && first.name == row.name
        });
        match own_group {
            Some(group) => group.push(row),
            None => groups.push(vec![row]),
        }
    }
    groups.sort_by_key(|group| group[0].category != Category::Request);
    groups
}

fn verdict_sentence(comparison: &Comparison, rows: &[Row]) -> String {
    let main = &rows[0];
    let before = &comparison.sides[0].label;
    let after = &comparison.sides[main.side].label;
    // More of something that is counted need not be worse.
    let with_verdict = |verdict| {
        let rows = rows.iter();
        rows.filter(move |row| row.verdict == verdict && row.metric != Metric::Count)
    };
    let is_overall = |row: &&Row| matches!(row.category, Category::Run | Category::Request);
    let slower = subjects(with_verdict(Verdict::Slower));
    let faster = subjects(with_verdict(Verdict::Faster).filter(is_overall));
    let has_slower_request =
        with_verdict(Verdict::Slower).any(|row| row.category == Category::Request);
    let run_verdict = (main.category == Category::Run).then_some(main.verdict);
    match (run_verdict, faster, slower) {
        (Some(Verdict::Faster), _, None) => format!("{after} is faster than {before}"),
        // Slower functions and waits are the causes, which the next sentences give.
        (Some(Verdict::Slower), None, _) if !has_slower_request => {
            format!("{after} is slower than {before}")
        }
        (_, Some(faster), Some(slower)) => {
            format!("{after} is faster than {before} in {faster}, but slower in {slower}")
        }
        (_, None, Some(slower)) => format!("{after} is slower than {before} in {slower}"),
        (_, Some(faster), None) => format!("{after} is faster than {before} in {faster}"),
        (Some(Verdict::Same), None, None) => format!(
            "{after} has the same {} as {before}, within {}%",
            row_label(main),
            // Without the rounding, 7% would read 7.000000000000001%.
            (1e8 * comparison.threshold).round() / 1e6
        ),
        (Some(_), None, None) => {
            format!("The runs do not show whether {after} is faster or slower than {before}")
        }
        (None, None, None) => {
            format!(
                "{after} and {before} cannot be compared as a whole: no wall time, CPU time or sample count is known of both"
            )
        }
    }
}

/// As "get (p50, p99), CPU time and 2 more". `None` if there are no rows.
fn subjects<'a>(rows: impl Iterator<Item = &'a Row>) -> Option<String> {
    let groups = by_subject(rows);
    let mut items = Vec::new();
    for group in groups.iter().take(MAX_IN_VERDICT) {
        let metrics: Vec<_> = group.iter().map(|row| metric_label(row.metric)).collect();
        items.push(match group[0].category {
            Category::Run => row_label(group[0]),
            _ => format!("{} ({})", group[0].name, metrics.join(", ")),
        });
    }
    if groups.len() > MAX_IN_VERDICT {
        items.push(format!("{} more", groups.len() - MAX_IN_VERDICT));
    }
    let last = items.pop()?;
    if items.is_empty() {
        return Some(last);
    }
    Some(format!("{} and {last}", items.join(", ")))
}

/// As "Slower: get, p50 from 20.1 µs to 100 µs, p99 from 24.0 µs to 112 µs."
fn regression_sentence(group: &[&Row]) -> String {
    let is_count = group.iter().all(|row| row.metric == Metric::Count);
    let mut changes = Vec::new();
    for row in group {
        let label = if changes.is_empty() {
            row_label(row)
        } else {
            metric_label(row.metric).into()
        };
        changes.push(format!(
            "{label} from {} to {}",
            amount(row, row.before),
            amount(row, row.after)
        ));
    }
    let lead = if is_count { "Higher" } else { "Slower" };
    format!("{lead}: {}.", changes.join(", "))
}

/// As "Wall time +5.0% (+3.1% to +6.9%), over 10 runs each."
fn ratio_sentence(comparison: &Comparison, row: &Row, ratio: f64) -> String {
    let mut text = format!("{} {}", row_label(row), percent_change(ratio - 1.0));
    text[..1].make_ascii_uppercase();
    if let Some(interval) = row.ci {
        text += &format!(
            " ({} to {})",
            percent_change(interval.low - 1.0),
            percent_change(interval.high - 1.0)
        );
    }
    let runs_before = comparison.sides[0].runs();
    let runs_after = comparison.sides[row.side].runs();
    if runs_before == runs_after {
        format!(
            "{text}, over {} each.",
            counted(runs_before as u64, "run", "runs")
        )
    } else {
        format!("{text}, over {runs_before} and {runs_after} runs.")
    }
}
