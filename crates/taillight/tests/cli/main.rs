//! Runs the `taillight` command on real compiled programs, as a user who is not root.

mod arm;
mod attach;
mod bad_input;
mod calls;
mod compare;
mod embedded;
mod exports;
mod flight;
mod harm;
mod imports;
mod load;
mod manual;
mod muting;
mod offload;
mod page;
mod probes;
mod processes;
mod promises;
mod ranks;
mod report;
mod samples;
mod sandbox;
mod scheduling;
mod symbols;
mod uprobes;
mod why;
