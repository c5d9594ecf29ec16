//! Stops real programs, which check that they noticed nothing.

mod children;
mod gathering;
mod injection;
mod moves;
mod program;
mod signals;
mod timeouts;
mod tracer_death;
