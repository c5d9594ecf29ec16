//! The `taillight` command.

#![forbid(unsafe_code)]
#![allow(unexpected_cfgs, reason = "scripts/sanitize sets `sanitized`")]

mod commands;
mod comparison_folder;
mod console;
mod debug_names;
mod destination;
mod doctor_text;
mod gate_syntax;
mod input;
mod live;
mod network;
mod rate_syntax;
mod settings;
mod shards;
mod trial;
mod values;
mod verdict;

use std::io::ErrorKind;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// QUIC allocates for each stream, in bursts that overflow the caches of glibc's `malloc`.
/// AddressSanitizer checks only memory that comes from `malloc`.
#[cfg(not(sanitized))]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Tells where the time went in a low-latency program, without the measurement spoiling the answer.
#[derive(Parser)]
#[command(name = "taillight", version, max_term_width = 100)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Demo(commands::demo::Demo),
    Doctor(commands::doctor::Doctor),
    Record(Box<commands::record::Record>),
    Top(Box<commands::top::Top>),
    Report(commands::report::Report),
    Why(commands::why::Why),
    View(commands::view::View),
    Export(commands::export::Export),
    Diff(commands::diff::Diff),
    Compare(Box<commands::compare::Compare>),
    Load(Box<commands::load::Load>),
    Sink(commands::sink::Sink),
    Offload(Box<commands::offload::Offload>),
    Run(commands::run::Run),
    Header(commands::header::Header),
    #[command(hide = true)]
    Documents(commands::documents::Documents),
}

fn main() -> ExitCode {
    taillight_capture::keep_exit_statuses();
    let result = match Arguments::parse().command {
        Command::Demo(demo) => demo.run(),
        Command::Doctor(doctor) => doctor.run(),
        Command::Record(record) => record.run(),
        Command::Top(top) => top.run(),
        Command::Report(report) => report.run(),
        Command::Why(why) => why.run(),
        Command::Diff(diff) => diff.run(),
        Command::Compare(compare) => compare.run(),
        Command::View(view) => view.run(),
        Command::Export(export) => export.run(),
        Command::Load(load) => load.run(),
        Command::Sink(sink) => sink.run(),
        Command::Offload(offload) => offload.run(),
        Command::Run(run) => run.run(),
        Command::Header(header) => header.run(),
        Command::Documents(documents) => documents.run(Arguments::command()),
    };
    console::stop_waiting();
    result.unwrap_or_else(|error| {
        if error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        console::say(&format!("{error:#}"));
        ExitCode::FAILURE
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The names of `flag`, then its value's name, its choices and its default.
    fn describe(flag: &clap::Arg) -> String {
        let mut words = Vec::new();
        words.extend(flag.get_short().map(|short| format!("-{short}")));
        words.extend(flag.get_long().map(|long| format!("--{long}")));
        if flag.get_action().takes_values()
            && let Some(value_names) = flag.get_value_names()
        {
            words.extend(value_names.iter().map(ToString::to_string));
            for choice in flag.get_possible_values() {
                words.push(choice.get_name().into());
            }
        }
        for default in flag.get_default_values() {
            words.push(format!("[{}]", default.display()));
        }
        words.join(" ")
    }

    /// Flags are a promise. Lines may be added to the snapshot, with `UPDATE_EXPECT=1`, and never changed.
    #[test]
    fn every_command_keeps_its_flags_and_has_an_example() {
        let mut listing = String::new();
        for command in Arguments::command().get_subcommands() {
            if command.is_hide_set() {
                continue;
            }
            let name = command.get_name();
            let example = command.get_after_help().unwrap().to_string();
            assert!(example.contains(&format!("taillight {name}")));
            for flag in command.get_arguments().filter(|flag| !flag.is_hide_set()) {
                listing += &format!("{name} {}\n", describe(flag));
            }
        }
        expect_test::expect_file!["../tests/snapshots/flags.txt"].assert_eq(&listing);
    }
}
