//! The files that commands write. Each takes its name only once it is complete.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use taillight_analysis::Dataset;
use taillight_builder::{Output, RequestLog, links};
use taillight_recording::Rank;

/// Has `fill` write the file at `path`, or standard output if `path` is `-`.
pub fn write<T>(path: &Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<T>) -> Result<T> {
    if path == Path::new("-") {
        return Ok(write_buffered(&mut crate::console::Stdout, fill)?);
    }
    let write_file = || -> io::Result<T> {
        let (output, mut file) = Output::create(path)?;
        let result = write_buffered(&mut file, fill)?;
        output.replace()?;
        Ok(result)
    };
    write_file().with_context(|| format!("cannot write {}", path.display()))
}

fn write_buffered<T>(
    out: &mut dyn Write,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<T>,
) -> io::Result<T> {
    let mut out = BufWriter::with_capacity(64 << 10, out);
    let result = fill(&mut out)?;
    out.flush()?;
    Ok(result)
}

/// Fails if writing to `path` would overwrite one of the recordings of `dataset`.
pub fn ensure_not_input(path: &Path, dataset: &Dataset) -> Result<()> {
    let Ok(output) = path.canonicalize() else {
        return Ok(());
    };
    for recording in &dataset.recordings {
        let input = Path::new(&recording.label).canonicalize();
        ensure!(
            !input.is_ok_and(|input| input == output),
            "{} is being read, so name another -o",
            path.display()
        );
    }
    Ok(())
}

/// Where this process writes its recording, and as which MPI rank.
pub struct RecordingPath {
    pub path: PathBuf,
    pub rank: Option<Rank>,
}

/// Resolves `-o path`. Under a parallel launcher, `path` is a folder with a recording for each rank.
pub fn of_rank(path: &Path) -> Result<RecordingPath> {
    let rank = match taillight_capture::own_rank() {
        Some(rank) if !path.starts_with("/dev") => rank,
        _ => {
            return Ok(RecordingPath {
                path: path.into(),
                rank: None,
            });
        }
    };
    if path.is_file() {
        // The rename fails if another rank has just done it.
        let _ = std::fs::rename(path, format!("{}.old", path.display()));
    }
    links::create_folder(path)
        .with_context(|| format!("cannot make the folder {}", path.display()))?;
    Ok(RecordingPath {
        path: path.join(format!("rank-{}.tl", rank.number)),
        rank: Some(rank),
    })
}

/// The recording that `load -o` or `offload -o` makes.
pub struct Saved {
    pub request_log: RequestLog,
    path: PathBuf,
}

impl Saved {
    pub fn create(path: &Path, target: Option<String>) -> Result<Self> {
        let RecordingPath { path, rank } = of_rank(path)?;
        Ok(Self {
            request_log: RequestLog::create(&path, rank, target)
                .with_context(|| format!("cannot write {}", path.display()))?,
            path,
        })
    }

    pub fn finish(self) -> Result<()> {
        let size = self
            .request_log
            .finish()
            .with_context(|| format!("cannot write {}", self.path.display()))?;
        crate::console::say(&format!(
            "wrote {} ({})",
            self.path.display(),
            taillight_present::units::bytes(size)
        ));
        Ok(())
    }
}
