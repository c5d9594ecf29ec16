//! One file for each view of `taillight report`.

pub mod calls;
pub mod events;
pub mod histogram;
pub mod summary;
pub mod tree;

use taillight_analysis::ThreadName;

const RANGE_NOTE: &str =
    "A range runs from the time without the hooks' cost to the time as recorded. The truth lies in it.";

fn thread_label(name: &ThreadName) -> String {
    if name.pid == name.tid {
        format!("{} (pid {})", name.thread, name.pid)
    } else {
        format!("{} (pid {}, tid {})", name.thread, name.pid, name.tid)
    }
}
