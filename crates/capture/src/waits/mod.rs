//! Works out what a system call waits on, and whose waits it can end.
//!
//! A ring gives only a call's number and first argument, a little after the call began. The rest comes
//! from `/proc`. Nothing here opens a target's descriptor or stops its thread.

mod channel;
mod describer;
mod descriptors;
mod futexes;
mod objects;
mod sockets;
mod time_budget;
mod unix_peers;

pub use describer::{DescribedCall, Describer, RawCall, WaitStack};
pub use objects::ProcessObjects;
