//! Records function calls from the rings that the runtime fills.

mod budget;
mod calibration;
mod doorman;
mod image;
mod invitation;
mod lane;
mod muting;
mod plain;
mod probes;
mod process;
mod replay;
mod ring;
mod scout;
mod scribe;
mod session;
mod sites;
mod stack;
mod staged;
mod thread;
mod tracer;

pub use invitation::Dormant;
pub use replay::replay_ring;
pub use session::Session;
pub use tracer::Tracer;
