//! One file for each view of `taillight report`.

pub mod calls;
pub mod counters;
pub mod events;
pub mod histogram;
pub mod samples;
pub mod summary;
pub mod syscalls;
pub mod threads;
pub mod tree;

use taillight_analysis::ThreadName;

const RANGE_NOTE: &str =
    "A range runs from the time without the hooks' cost to the time as recorded. The truth lies in it.";

/// A figure, or a dash where it was not measured.
fn measured<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| "-".into(), show)
}

fn thread_label(name: &ThreadName) -> String {
    if name.pid == name.tid {
        format!("{} (pid {})", name.thread, name.pid)
    } else {
        format!("{} (pid {}, tid {})", name.thread, name.pid, name.tid)
    }
}

fn left_out(screen: &mut crate::Screen, rows: usize) -> std::io::Result<()> {
    match rows {
        0 => Ok(()),
        _ => screen.note(&format!(
            "  {} left out. --top sets how many are shown.",
            crate::units::counted(rows as u64, "row is", "rows are")
        )),
    }
}
