//! A file that a command writes. It takes its name only once it is whole.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use taillight_analysis::Study;
use taillight_capture::Output;

/// `-` is standard output.
pub fn write<T>(path: &Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<T>) -> Result<T> {
    let buffered = |out: &mut dyn Write| {
        let mut out = BufWriter::with_capacity(64 << 10, out);
        fill(&mut out).and_then(|result| out.flush().map(|()| result))
    };
    if path == Path::new("-") {
        return Ok(buffered(&mut io::stdout().lock())?);
    }
    let written = Output::create(path)
        .and_then(|(output, mut file)| buffered(&mut file).and_then(|it| output.replace().map(|()| it)));
    written.with_context(|| format!("cannot write {}", path.display()))
}

pub fn ensure_not_input(path: &Path, study: &Study) -> Result<()> {
    let is_read =
        |real| study.inputs.iter().any(|input| Path::new(&input.label).canonicalize().is_ok_and(|it| it == real));
    ensure!(!path.canonicalize().is_ok_and(is_read), "{} is being read, so name another -o", path.display());
    Ok(())
}
