//! The kernel's perf events: their names, opening them, and reading their rings. Internal to Taillight.

pub mod arch;
mod code;
mod event;
mod machine;
mod names;
mod open;
pub mod record;
mod ring;
mod signal;
mod tracefs;

pub use code::Code;
pub use event::{Event, EventError, split_list};
pub use machine::{Machine, cpu_list};
pub use names::{TIMER, name_of};
pub use open::{Contents, Descriptor, Rate, Request, Start, Times, wait};
pub use ring::Ring;
pub use signal::SignalEvent;
pub use tracefs::Tracefs;
