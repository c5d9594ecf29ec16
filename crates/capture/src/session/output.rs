//! Creates a recording's file, and the builder that writes to it.

use std::io;
use std::path::Path;

use taillight_builder::builder::RecordingBuilder;
use taillight_builder::output::Output;
use taillight_builder::procfs;
use taillight_recording::Run;

use crate::error::Error;
use crate::flight::{FlightSink, SnapshotFile};
use crate::options::Options;

/// A recording that holds only its header so far.
pub struct NewRecording {
    /// The file has a temporary name until [`Output::persist_with_backup`], so a failed launch replaces nothing.
    pub output: Output,
    pub builder: RecordingBuilder,
}

impl NewRecording {
    /// If the settings of `run` ask for a flight recording, the builder feeds the flight recorder.
    pub fn create(path: &Path, run: &Run) -> io::Result<Self> {
        let (output, file) = Output::create(path)?;
        let builder = match run.settings.flight_bytes {
            Some(buffer_bytes) => {
                let file = SnapshotFile::new(path.into(), file, buffer_bytes)?;
                RecordingBuilder::new(Box::new(FlightSink::start(file, run)?), run)?
            }
            None => RecordingBuilder::for_file(file, run)?,
        };
        Ok(Self { output, builder })
    }
}

/// The header of a recording that starts now.
pub fn describe_run(options: &Options) -> Run {
    let command = match options.settings.pids.first() {
        Some(&pid) => procfs::command(pid),
        None => options
            .command
            .iter()
            .map(|word| word.to_string_lossy().into())
            .collect(),
    };
    Run {
        rank: options.rank.clone(),
        settings: options.settings.clone(),
        ..taillight_builder::run::starting_now(command)
    }
}

/// Returns a function for `map_err` that makes an [`Error::Output`] for the file at `path`.
pub fn cannot_write(path: &Path) -> impl Fn(io::Error) -> Error {
    |cause| Error::Output {
        path: path.into(),
        cause,
    }
}
