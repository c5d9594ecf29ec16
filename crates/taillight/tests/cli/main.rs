//! Runs the `taillight` command on real compiled programs, as a user who is not root.

mod bad_input;
mod calls;
mod muting;
mod processes;
mod report;
mod sandbox;
mod symbols;
