//! The `taillight` command.

#![forbid(unsafe_code)]

mod commands;
mod console;
mod debug_names;
mod destination;
mod input;
mod network;
mod settings;
mod shards;
mod trial;
mod values;
mod verdict;

use std::io::ErrorKind;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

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
    };
    result.unwrap_or_else(|error| {
        if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        console::say(&format!("{error:#}"));
        ExitCode::FAILURE
    })
}
