//! The views of `taillight report`, and the parts that they share. Each view turns the results of
//! passes into rows, which serialize as the view's JSON.

pub mod by_value;
pub mod calls;
pub mod cost;
pub mod counters;
pub mod events;
mod excess;
pub mod histogram;
pub mod late_ranks;
pub mod outliers;
pub mod process_stacks;
pub mod ranks;
pub mod requests;
pub mod samples;
pub(crate) mod samples_by_key;
pub mod syscalls;
pub mod threads;
pub mod tree;
pub mod unpatched;
pub mod waits;
mod wall_time;
