//! Records function calls from the rings that the runtime fills.

mod budget;
mod calibration;
mod doorman;
mod image;
mod muting;
mod process;
mod ring;
mod session;
mod sites;
mod stack;
mod staged;
mod thread;
mod tracer;

pub use session::Session;
pub use tracer::Tracer;
