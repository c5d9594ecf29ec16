//! The recordings that a command reads, and the flags that choose a part of them.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use taillight_analysis::tree::Source;
use taillight_analysis::{Dataset, Filter, NoMatch};
use taillight_present::units::duration;

use crate::debug_names::add_names;
use crate::values;

pub const DEFAULT_FILE: &str = "taillight.tl";
pub const NO_LABELS: &str = "no request has a label. TL_REQUEST_LABEL, `request_label!` and the tracing layer's `label_with` set one";
/// The most values that an error message lists.
const MAX_LISTED: usize = 12;

#[derive(clap::Args)]
pub struct Input {
    /// Recordings to read together: .tl, perf.data, LTTng, PFLW or folded stacks, or folders of them [default: taillight.tl]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The same as FILE, as in perf
    #[arg(short, long, value_name = "FILE")]
    input: Vec<PathBuf>,
    #[command(flatten)]
    pub selection: Selection,
}

#[derive(Default, clap::Args)]
pub struct Selection {
    /// Look for the symbols of stripped programs in DIR, by build id or by file name
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
    /// Only functions, spans or requests with this name, in which * and ? are wildcards
    #[arg(long, help_heading = "Filters")]
    pub name: Option<String>,
    /// Only requests with this label, which may have wildcards too
    #[arg(long, help_heading = "Filters")]
    label: Option<String>,
    /// Only this process
    #[arg(long, value_name = "N", help_heading = "Filters")]
    pid: Option<u32>,
    /// Only this MPI rank
    #[arg(long, value_name = "N", help_heading = "Filters")]
    rank: Option<u32>,
    /// Only threads with this name or id
    #[arg(long, value_name = "NAME", help_heading = "Filters")]
    thread: Option<String>,
    /// Only from this time after the start of the recording, such as 1.5s
    #[arg(long, value_name = "T", value_parser = values::duration, help_heading = "Filters")]
    from: Option<u64>,
    /// Only until this time
    #[arg(long, value_name = "T", value_parser = values::duration, help_heading = "Filters")]
    to: Option<u64>,
    /// Use the samples of this event, such as page-faults [default: the first that was sampled]
    #[arg(long, help_heading = "Filters")]
    pub event: Option<String>,
}

impl Input {
    pub fn open(&self) -> Result<Dataset> {
        let mut files = self.named();
        if files.is_empty() {
            let default = Path::new(DEFAULT_FILE);
            if !default.exists() {
                bail!(
                    "there is no {DEFAULT_FILE} here. Name a recording, or make one with `taillight record -- COMMAND`"
                );
            }
            files.push(default);
        }
        crate::console::start_waiting(format!("reading {}", files[0].display()));
        self.selection.open(&files)
    }

    /// The recordings that the user named, with or without `--input`.
    fn named(&self) -> Vec<&Path> {
        self.input
            .iter()
            .chain(&self.files)
            .map(PathBuf::as_path)
            .collect()
    }

    /// What a tree is made from, given the flags `--samples` and `--calls`.
    pub fn tree_source(&self, samples: bool, calls: bool) -> Source {
        if samples || self.selection.event.is_some() {
            Source::Samples
        } else if calls {
            Source::Calls
        } else {
            Source::Best
        }
    }

    /// The arguments with which a suggested command would read the same recordings.
    pub fn words(&self) -> Vec<String> {
        let folders = self
            .selection
            .debug_dir
            .iter()
            .flat_map(|folder| ["--debug-dir".into(), folder.display().to_string()]);
        self.named()
            .iter()
            .map(|path| path.display().to_string())
            .chain(folders)
            .collect()
    }
}

impl Selection {
    pub fn open(&self, paths: &[&Path]) -> Result<Dataset> {
        if let Some(from) = self.from
            && let Some(to) = self.to
            && from > to
        {
            bail!("--from is later than --to");
        }
        if let Some(folder) = self.debug_dir.iter().find(|folder| !folder.is_dir()) {
            bail!("--debug-dir {} is not a folder", folder.display());
        }
        let mut recordings = taillight_formats::open_all(paths, &self.debug_dir)?;
        if !self.debug_dir.is_empty() {
            for (_, source) in &mut recordings {
                add_names(&mut source.definitions, &self.debug_dir);
            }
        }
        let filter = Filter {
            name: self.name.clone(),
            label: self.label.clone(),
            pid: self.pid,
            rank: self.rank,
            thread: self.thread.clone(),
            from_ns: self.from,
            to_ns: self.to,
            event: self.event.clone(),
        };
        Dataset::new(recordings, filter).map_err(|mismatch| self.explain(mismatch))
    }

    /// Says which filter matched nothing, and what the recordings have instead.
    fn explain(&self, mismatch: NoMatch) -> anyhow::Error {
        fn listed<T: ToString>(lead: &str, values: &[T]) -> String {
            if values.is_empty() {
                return String::new();
            }
            let mut shown: Vec<_> = values.iter().take(MAX_LISTED).map(T::to_string).collect();
            if values.len() > MAX_LISTED {
                shown.push("…".into());
            }
            format!(". {lead}: {}", shown.join(", "))
        }
        let typed = |value: &Option<String>| value.clone().unwrap_or_default();
        match mismatch {
            NoMatch::Name { near } => {
                anyhow!(
                    "nothing recorded is named {}{}",
                    typed(&self.name),
                    listed("Near names", &near)
                )
            }
            NoMatch::Label { recorded } if recorded.is_empty() => anyhow!(NO_LABELS),
            NoMatch::Label { recorded } => {
                anyhow!(
                    "no request has the label {}{}",
                    typed(&self.label),
                    listed("Recorded", &recorded)
                )
            }
            NoMatch::Pid { recorded } => {
                anyhow!(
                    "no recorded process has pid {}{}",
                    self.pid.unwrap_or(0),
                    listed("Recorded", &recorded)
                )
            }
            NoMatch::Rank { recorded } => {
                anyhow!(
                    "rank {} was not recorded{}",
                    self.rank.unwrap_or(0),
                    listed("Recorded", &recorded)
                )
            }
            NoMatch::Thread { recorded } => {
                anyhow!(
                    "no recorded thread matches {}{}",
                    typed(&self.thread),
                    listed("Recorded", &recorded)
                )
            }
            NoMatch::Event { recorded } => {
                anyhow!(
                    "{} was not sampled{}",
                    typed(&self.event),
                    listed("Recorded", &recorded)
                )
            }
            NoMatch::NotMeasured { why } => {
                anyhow!("{} was not measured: {why}", typed(&self.event))
            }
            NoMatch::Time { length_ns } => {
                anyhow!(
                    "--from is past the end of the recording, which is {} long",
                    duration(length_ns as f64)
                )
            }
        }
    }
}
