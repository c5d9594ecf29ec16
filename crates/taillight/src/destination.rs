//! A file that a command writes. It takes its name only once it is whole.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use taillight_analysis::Dataset;
use taillight_builder::{Output, RequestLog};
use taillight_recording::Rank;

/// `-` is standard output.
pub fn write<T>(path: &Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<T>) -> Result<T> {
    let buffered = |out: &mut dyn Write| {
        let mut out = BufWriter::with_capacity(64 << 10, out);
        fill(&mut out).and_then(|result| out.flush().map(|()| result))
    };
    if path == Path::new("-") {
        return Ok(buffered(&mut crate::console::Stdout)?);
    }
    let written = Output::create(path).and_then(|(output, mut file)| {
        buffered(&mut file).and_then(|it| output.replace().map(|()| it))
    });
    written.with_context(|| format!("cannot write {}", path.display()))
}

pub fn ensure_not_input(path: &Path, dataset: &Dataset) -> Result<()> {
    let is_read = |real| {
        dataset.recordings.iter().any(|input| {
            Path::new(&input.label)
                .canonicalize()
                .is_ok_and(|it| it == real)
        })
    };
    ensure!(
        !path.canonicalize().is_ok_and(is_read),
        "{} is being read, so name another -o",
        path.display()
    );
    Ok(())
}

/// Under a parallel launcher, `path` is a folder in which each rank has a recording.
pub fn of_rank(path: &Path) -> Result<(PathBuf, Option<Rank>)> {
    let Some(place) = taillight_sampler::launcher::place().filter(|_| !path.starts_with("/dev"))
    else {
        return Ok((path.into(), None));
    };
    if path.is_file() {
        // Another rank may get there first.
        let _ = std::fs::rename(path, format!("{}.old", path.display()));
    }
    std::fs::create_dir_all(path)
        .with_context(|| format!("cannot make the folder {}", path.display()))?;
    Ok((
        path.join(format!("rank-{}.tl", place.rank)),
        Some(Rank {
            number: place.rank,
            of: place.ranks,
            job: place.job,
            ..Rank::default()
        }),
    ))
}

/// The recording that `load -o` or `offload -o` makes.
pub struct Saved {
    pub request_log: RequestLog,
    path: PathBuf,
}

impl Saved {
    pub fn create(path: &Path, target: Option<String>) -> Result<Self> {
        let (path, rank) = of_rank(path)?;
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
