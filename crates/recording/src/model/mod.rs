//! What a recording holds: events, and the definitions that they refer to by id.

pub mod clock;
pub mod definitions;
pub mod event;
pub mod flight;
pub mod ids;
pub mod names;
pub mod patching;
pub mod run;
pub mod sampling;
pub mod stack_table;
pub mod system_call;
pub mod tasks;
pub mod time_range;
pub mod value;
