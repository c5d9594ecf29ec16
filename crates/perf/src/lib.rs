//! The kernel's perf events: their names, opening them, and reading their rings. Internal to Taillight.

mod alarm;
pub mod arch;
mod event;
mod machine;
mod names;
mod open;
pub mod record;
mod ring;
mod tracefs;

pub use alarm::Alarm;
pub use event::{Code, Event, EventError, split_list};
pub use machine::{Machine, cpu_list};
pub use names::{TIMER, name_of};
pub use open::{Contents, Descriptor, Rate, Request, Start, wait};
pub use ring::Ring;
pub use tracefs::Tracefs;
