//! Patches every function of real programs, runs them, and checks their output and their counts.

mod compiled;
mod hazards;
mod program;
mod rewrite;
mod stock;
