//! Imports PerFlow's profiles. Each MPI rank has a `.pflw` file of counted stacks of addresses, and
//! a library map that says where its code was loaded. `taillight_sampler::pflw` parses both.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use taillight_builder::ImportWriter;
use taillight_recording::{EventSource, Rank};
use taillight_sampler::pflw::{Flaw, LibraryMap, MAGIC, Profile, map_path};

use super::paths::{has_magic, number_in_name};
use super::untimed;
use super::warnings::warn_incomplete;
use crate::error::Error;

const READ_BUFFER_BYTES: usize = 64 << 10;

/// Whether `path` is a PFLW file. The extension is enough, so that a damaged file is reported.
pub fn is_profile(path: &Path) -> bool {
    let has_extension = path
        .extension()
        .is_some_and(|extension| extension == "pflw");
    path.is_file() && (has_extension || has_magic(path, MAGIC))
}

/// Makes one recording of all `paths`, with a process for each rank. `on_unreadable` is given each
/// file that is left out and the cause, and can fail the import.
pub fn import(
    paths: &[PathBuf],
    search_dirs: Vec<PathBuf>,
    mut on_unreadable: impl FnMut(&Path, String) -> Result<(), Error>,
) -> Result<EventSource, Error> {
    let mut writer = ImportWriter::new("PFLW", search_dirs)?;
    untimed::define_sampler(&writer);
    let mut stacks = Stacks::default();
    for path in paths {
        if let Err(flaw) = stacks.load(path) {
            on_unreadable(path, flaw.to_string())?;
            continue;
        }
        let map = read_library_map(path, &writer);
        define_process(&map, &mut writer);
        stacks.write(map.rank, &mut writer);
        writer.end_process(map.rank);
    }
    Ok(writer.finish()?)
}

/// The stacks of one file, held in memory so that none is used before the whole file is checked.
#[derive(Default)]
struct Stacks {
    entries: Vec<StackEntry>,
    /// The frames of all entries, end to end.
    addresses: Vec<u64>,
    /// The depth at which the profiler truncated stacks.
    max_depth: usize,
}

struct StackEntry {
    samples: u64,
    depth: usize,
}

impl Stacks {
    /// Replaces the contents with the stacks of `path`, and reuses the buffers.
    fn load(&mut self, path: &Path) -> Result<(), Flaw> {
        self.entries.clear();
        self.addresses.clear();
        let file = File::open(path).map_err(Flaw::Io)?;
        let reader = BufReader::with_capacity(READ_BUFFER_BYTES, file);
        let header = Profile::visit(reader, |samples, frames: &[u64]| {
            self.entries.push(StackEntry {
                samples,
                depth: frames.len(),
            });
            self.addresses.extend_from_slice(frames);
        })?;
        self.max_depth = header.max_depth as usize;
        Ok(())
    }

    fn write(&self, pid: u32, writer: &mut ImportWriter) {
        let mut rest = self.addresses.as_slice();
        for entry in &self.entries {
            let frames = rest.split_off(..entry.depth).unwrap_or_default();
            let is_truncated = entry.depth >= self.max_depth;
            let stack = writer.stack_of_addresses(pid, frames, is_truncated);
            untimed::push_samples(writer, pid, stack, entry.samples);
        }
    }
}

/// The library map beside `profile`. If the map is unreadable, warns and returns an empty one.
fn read_library_map(profile: &Path, writer: &ImportWriter) -> LibraryMap {
    match LibraryMap::read(&map_path(profile)) {
        Ok(map) => map,
        Err(error) => {
            warn_incomplete(
                writer,
                format!("{error}. That rank's functions have no names"),
            );
            LibraryMap {
                rank: number_in_name(profile).unwrap_or(0),
                libraries: Vec::new(),
            }
        }
    }
}

/// PFLW has no pids, so the rank's number serves as pid and tid. The first library is the program.
fn define_process(map: &LibraryMap, writer: &mut ImportWriter) {
    let pid = map.rank;
    let program = map.libraries.first().map(|library| library.path.as_path());
    writer.run.command = Vec::from_iter(program.map(|path| path.display().to_string()));
    let name = program.and_then(Path::file_name).unwrap_or_default();
    writer.rename(pid, pid, name.as_encoded_bytes(), untimed::TIME);
    let rank = Rank {
        number: map.rank,
        ..Rank::default()
    };
    writer.set_rank(pid, rank);
    for library in &map.libraries {
        writer.map_code(pid, library.addresses.clone(), &library.path);
    }
}
