//! Opens the files that a user names, whichever tool wrote them.
//!
//! [`folder`] finds the recordings, [`detect`] picks the importer for each, and [`job`] merges the
//! ranks of an MPI job. An importer converts its format to a recording in a temporary file, through
//! `taillight_builder::ImportWriter`. So every analysis works on an import, and memory stays flat.

mod ctf;
pub mod detect;
mod folded;
pub mod folder;
mod job;
mod paths;
mod perf_data;
mod pflw;
mod untimed;
mod warnings;
