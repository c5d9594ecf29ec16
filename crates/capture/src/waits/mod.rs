//! Works out what a system call waits on, and whose waits it can end.
//!
//! A ring gives only a call's number and first argument, a little after the call began. The rest comes
//! from `/proc`. Nothing here opens a target's descriptor or stops its thread.
//!
//! A channel is a hash of one thing that threads wait for, such as data in a pipe. A call *awaits* the
//! channel that it may sleep on, and *signals* the channel whose sleepers it may wake. `taillight why`
//! joins the two by time.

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
