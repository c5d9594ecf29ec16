//! The flight recorder: keeps recent events in memory, and saves only snapshots of them.
//!
//! A snapshot is a time range around something worth a look: a slow call, a `TL_TRIGGER`, `SIGUSR1`
//! or a crash. Data flows through these files in order:
//!
//! - `sink` takes all that would otherwise go to the file, and queues it for a thread of its own.
//! - `buffer` runs on that thread. It evaluates triggers on each chunk, keeps the chunk in
//!   `history`, and keeps each snapshot in `pending` until all its events have arrived.
//! - `snapshot_file` writes the snapshots, and compacts the file when it is full.
//!
//! A chunk is a run of one thread's events, stored as a unit.

mod buffer;
mod history;
mod pending;
mod sink;
mod snapshot_file;
#[cfg(test)]
mod tests;

pub use sink::FlightSink;
pub use snapshot_file::SnapshotFile;
