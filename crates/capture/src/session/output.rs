//! Creates a recording's file, and the builder that writes to it.

use std::io;
use std::path::Path;
use std::sync::Arc;

use taillight_builder::builder::RecordingBuilder;
use taillight_builder::output::Output;
use taillight_builder::procfs;
use taillight_builder::sink::Sink;
use taillight_recording::{Run, Writer};

use crate::error::Error;
use crate::flight::{FlightSink, SnapshotFile};
use crate::live::{Feed, FeedSink};
use crate::options::Options;

/// A recording that holds only its header so far.
pub struct NewRecording {
    /// The file has a temporary name until [`Output::persist_with_backup`], so a failed launch replaces nothing.
    /// A live recording has no file, unless it is a flight recording too.
    pub output: Option<Output>,
    pub builder: RecordingBuilder,
}

impl NewRecording {
    /// If the settings of `run` ask for a flight recording, the builder feeds the flight recorder.
    pub fn create(path: &Path, run: &Run, feed: Option<&Arc<Feed>>) -> io::Result<Self> {
        let mut output = None;
        let mut file_sink: Option<Box<dyn Sink>> = None;
        if feed.is_none() || run.settings.flight_bytes.is_some() {
            let (created, file) = Output::create(path)?;
            output = Some(created);
            file_sink = Some(match run.settings.flight_bytes {
                Some(buffer_bytes) => {
                    let file = SnapshotFile::new(path.into(), file, buffer_bytes)?;
                    Box::new(FlightSink::start(file, run)?)
                }
                None => Box::new(Writer::new(file)?),
            });
        }
        let sink = match feed {
            Some(feed) => Box::new(FeedSink::new(feed.clone(), file_sink)),
            None => file_sink.expect("a recording with no feed has a file"),
        };
        let mut builder = RecordingBuilder::new(sink, run)?;
        // A feed needs small chunks soon, as the flight recorder does.
        builder.is_flight |= feed.is_some();
        Ok(Self { output, builder })
    }
}

/// Gives the recording's file its name, if there is a file.
pub fn persist(output: Option<Output>) -> io::Result<()> {
    output.map_or(Ok(()), Output::persist_with_backup)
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
