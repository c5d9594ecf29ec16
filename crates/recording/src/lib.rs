//! The event model and the `.tl` file. Internal to Taillight.
//!
//! | Module | Its job |
//! | --- | --- |
//! | `model` | Events, and the definitions that they refer to |
//! | `open_calls` | The one stack of open calls, with its rules for depth and loss |
//! | `codec` | Turns events into compressed chunks, and back |
//! | `file` | Lays chunks out in a file, as `docs/format.md` specifies |
//! | `source` | Feeds events to analyses, from a file or from memory |
//! | `merge` | Makes one recording of many ranks' recordings |

#![forbid(unsafe_code)]

mod codec;
mod file;
mod merge;
mod model;
mod open_calls;
mod source;

pub use codec::burst::{Burst, BurstBuffers};
pub use codec::chunk::Chunk;
pub use codec::packer::Packer;
pub use codec::rewriter::TrackRewriter;
pub use codec::track::Track;
pub use file::layout::{FILE_MAGIC, VERSION};
pub use file::writer::Writer;
pub use merge::Merger;
pub use model::clock::{Clock, Ticks};
pub use model::definitions::{Definition, Definitions};
pub use model::event::*;
pub use model::flight::*;
pub use model::ids::*;
pub use model::names::*;
pub use model::patching::*;
pub use model::run::*;
pub use model::sampling::*;
pub use model::stack_table::StackTable;
pub use model::system_call::*;
pub use model::tasks::*;
pub use model::time_range::TimeRange;
pub use model::value::*;
pub use open_calls::{Change, MAX_DEPTH, OpenCalls, OpenLayers};
pub use source::event_source::{EventSource, Tracks};
pub use source::list::TimedEvent;
pub use source::open::OpenError;
pub use source::part::{Part, PartReader, PartStart};
pub use source::recent::{RecentChunks, SelectedChunks};
