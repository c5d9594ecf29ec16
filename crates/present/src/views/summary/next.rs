//! Suggests the commands that are most likely to help after the first screen.

use taillight_analysis::NameKind;
use taillight_analysis::summary::{Finding, Summary};

use crate::views::footer::command;

const MAX_COMMANDS: usize = 3;
/// From this share of samples, the kernel is worth a look.
const KERNEL_SHARE: f64 = 0.15;

/// Each finding's command, and then the general ones. `files` are the arguments that name the recordings.
pub fn next_commands(summary: &Summary, files: &[String]) -> Vec<String> {
    let view = |name: &str| command("report", files, &["--view", name]);
    let view_of =
        |view: &str, name: &str| command("report", files, &["--view", view, "--name", name]);
    let mut commands = Vec::new();
    for finding in &summary.findings {
        commands.extend(match finding {
            Finding::Crash { .. } | Finding::Interpreter { .. } | Finding::Flat(_) => None,
            Finding::Ranks(_) => Some(view("ranks")),
            Finding::Slow(_) => Some(command("why", files, &[])),
            Finding::Kernel { .. } => Some(view("syscalls")),
            Finding::Wait(_) => Some(view("waits")),
            Finding::Preempted { .. } => Some(view("threads")),
            Finding::IdleLoop(path) => Some(view_of("histogram", &path.name)),
            Finding::Hot(row) if row.estimated => Some(view("syscalls")),
            Finding::Hot(row) => Some(view_of("samples", &row.name)),
            Finding::MostSelfTime(row) if row.timed() > 1 || row.kind != NameKind::Function => {
                Some(view_of("histogram", &row.name))
            }
            Finding::MostSelfTime(_) => None,
        });
    }
    if !summary.requests.is_empty() {
        commands.push(view("requests"));
    }
    if summary.syscalls.iter().map(|row| row.share).sum::<f64>() >= KERNEL_SHARE {
        commands.push(view("syscalls"));
    }
    if !summary.calls.rows.is_empty() || !summary.busy.is_empty() {
        commands.push(view("tree"));
    }
    let mut distinct = Vec::new();
    for command in commands {
        if !distinct.contains(&command) && distinct.len() < MAX_COMMANDS {
            distinct.push(command);
        }
    }
    distinct
}
