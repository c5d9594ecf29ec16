//! The event source that every analysis reads: a file, a part of a track, live chunks, or a list.

pub mod cursor;
pub mod event_source;
pub mod list;
pub mod open;
pub mod part;
pub mod recent;
pub mod store;
