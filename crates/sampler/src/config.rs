//! A sampler's settings: how to sample, and where to write. The C interface and the preloaded
//! library set them by name.

use std::path::PathBuf;
use std::time::Duration;

use crate::pflw::Compression;
use crate::{Error, launcher};

/// The most frames that a stack can have.
pub const DEEPEST: usize = 128;
/// The names of the settings that [`Config::set`] takes.
pub const KEYS: [&str; 8] = [
    "event",
    "frequency",
    "period",
    "depth",
    "folder",
    "name",
    "compression",
    "flush_ms",
];

/// How often to sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    /// Samples a second of a thread's CPU time, up to 100,000.
    Frequency(u64),
    /// Events between samples. A clock's are nanoseconds.
    Period(u64),
}

/// A [`crate::Sampler`]'s settings. Start from the default, and change its fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// As for `taillight record -e`. With none: `cycles`, or else `cpu-clock`, or else `cpu-timer`.
    pub event: Option<String>,
    /// 999 a second by default.
    pub rate: Rate,
    /// The frames kept of a stack, from 1 to the default of 128.
    pub depth: usize,
    /// It is made if it is missing. By default it is the working folder.
    pub folder: PathBuf,
    /// The files' name, without its extension. `{rank}` and `{pid}` are filled in. The default is
    /// `perflow_mpi_rank_{rank}` under an MPI launcher, and `taillight_{pid}` elsewhere.
    pub name: String,
    /// None by default.
    pub compression: Compression,
    /// How often the files are written while it runs. 10 seconds by default.
    pub flush_interval: Option<Duration>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            event: None,
            rate: Rate::Frequency(999),
            depth: DEEPEST,
            folder: ".".into(),
            name: launcher::place()
                .map_or("taillight_{pid}", |_| "perflow_mpi_rank_{rank}")
                .into(),
            compression: Compression::None,
            flush_interval: Some(Duration::from_secs(10)),
        }
    }
}

impl Config {
    /// Changes one setting, as the C interface and the environment name it.
    pub(crate) fn set(&mut self, key: &str, text: &str) -> Result<(), Error> {
        let refuse = |wanted: &str| Error::Setting(format!("{key} must be {wanted}, not {text:?}"));
        let number = || {
            text.trim()
                .parse::<u64>()
                .map_err(|_| refuse("a whole number"))
        };
        match key {
            "event" => self.event = Some(text.trim().into()),
            "frequency" => self.rate = Rate::Frequency(number()?),
            "period" => self.rate = Rate::Period(number()?),
            "depth" => self.depth = number()? as usize,
            "folder" => self.folder = text.into(),
            "name" => self.name = text.into(),
            "compression" => {
                self.compression = match text.trim().to_lowercase().as_str() {
                    "none" => Compression::None,
                    "gzip" => Compression::Gzip,
                    "zlib" => Compression::Zlib,
                    _ => return Err(refuse("none, gzip or zlib")),
                }
            }
            "flush_ms" => {
                let milliseconds = number()?;
                self.flush_interval =
                    (milliseconds > 0).then(|| Duration::from_millis(milliseconds));
            }
            _ => {
                return Err(Error::Setting(format!(
                    "there is no setting {key}. There are {}",
                    KEYS.join(", ")
                )));
            }
        }
        Ok(())
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let problem = if !(1..=DEEPEST).contains(&self.depth) {
            "depth must be from 1 to 128"
        } else if matches!(self.rate, Rate::Frequency(0 | 100_001..)) {
            "frequency must be from 1 to 100000"
        } else if self.rate == Rate::Period(0) {
            "period must be at least 1"
        } else if self.name.is_empty() || self.name.contains('/') {
            "name must be a file's name, without a folder"
        } else {
            return Ok(());
        };
        Err(Error::Setting(problem.into()))
    }
}
