//! The `taillight` command.

#![forbid(unsafe_code)]

mod commands;
mod console;
mod debug_names;
mod destination;
mod doctor_text;
mod input;
mod network;
mod settings;
mod shards;
mod trial;
mod values;
mod verdict;

use std::io::ErrorKind;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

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
    let result = match Arguments::parse().command {
        Command::Demo(demo) => demo.run(),
        Command::Doctor(doctor) => doctor.run(),
        Command::Record(record) => record.run(),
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

    /// Flags are a promise. Lines may be added to the snapshot, with `UPDATE_EXPECT=1`, and never changed.
    #[test]
    fn every_command_keeps_its_flags_and_has_an_example() {
        let mut listing = String::new();
        for command in Arguments::command()
            .get_subcommands()
            .filter(|it| !it.is_hide_set())
        {
            let name = command.get_name();
            assert!(
                command
                    .get_after_help()
                    .is_some_and(|it| it.to_string().contains(&format!("taillight {name}")))
            );
            for flag in command.get_arguments().filter(|it| !it.is_hide_set()) {
                let names = [
                    flag.get_short().map(|it| format!("-{it}")),
                    flag.get_long().map(|it| format!("--{it}")),
                ];
                let values = flag
                    .get_value_names()
                    .filter(|_| flag.get_action().takes_values())
                    .unwrap_or_default();
                let choices = flag
                    .get_possible_values()
                    .into_iter()
                    .filter(|_| !values.is_empty());
                let words = names
                    .into_iter()
                    .flatten()
                    .chain(values.iter().map(ToString::to_string))
                    .chain(choices.map(|it| it.get_name().into()))
                    .chain(
                        flag.get_default_values()
                            .iter()
                            .map(|it| format!("[{}]", it.display())),
                    );
                listing += &format!("{name} {}\n", words.collect::<Vec<_>>().join(" "));
            }
        }
        expect_test::expect_file!["../tests/snapshots/flags.txt"].assert_eq(&listing);
    }
}
