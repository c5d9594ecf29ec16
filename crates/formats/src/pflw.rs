//! PerFlow's files, in and out.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use taillight_analysis::{Dataset, Trust, ranks};
use taillight_builder::ImportWriter;
use taillight_recording::{Definitions, Event, EventSource, ModuleId, Rank, Sampler, SamplerId};
use taillight_sampler::pflw::{
    Compression, Entry, Flaw, Library, LibraryMap, MAGIC, Profile, map_path,
};
use taillight_symbols::{Binary, Search};

use crate::Error;

/// An export puts each module this far from the last.
const SPACING: u64 = 1 << 36;
const DEEPEST: usize = 4096;

/// By its contents, or by its name if those are damaged.
pub(crate) fn is_profile(path: &Path) -> bool {
    path.is_file()
        && (path.extension().is_some_and(|it| it == "pflw")
            || crate::detect::starts_with(path, MAGIC))
}

/// One recording of all of them. `unreadable` hears of each file that is left out, with the cause.
pub(crate) fn import(
    paths: &[PathBuf],
    folders: Vec<PathBuf>,
    mut unreadable: impl FnMut(&Path, String) -> Result<(), Error>,
) -> Result<EventSource, Error> {
    let mut writer = ImportWriter::new("PFLW", folders)?;
    writer.define_sampler(Sampler {
        event: "samples".into(),
        sees_kernel: true,
        is_tally: true,
        ..Sampler::default()
    });
    // A whole file is checked before any of it is used. These are each entry's count and depth, and all frames.
    let (mut entries, mut frames) = (Vec::new(), Vec::new());
    for path in paths {
        entries.clear();
        frames.clear();
        let keep = |count, own: &[u64]| {
            entries.push((count, own.len()));
            frames.extend_from_slice(own);
        };
        let read = File::open(path)
            .map_err(Flaw::Io)
            .and_then(|file| Profile::visit(BufReader::with_capacity(64 << 10, file), keep));
        let header = match read {
            Ok(header) => header,
            Err(flaw) => {
                unreadable(path, flaw.to_string())?;
                continue;
            }
        };
        let map = LibraryMap::read(&map_path(path)).unwrap_or_else(|error| {
            writer.warn(
                true,
                format!("{error}. That rank's functions have no names"),
            );
            LibraryMap {
                rank: crate::folder::number_in(path).unwrap_or(0),
                libraries: Vec::new(),
            }
        });
        let (rank, program) = (map.rank, map.libraries.first().map(|it| it.path.as_path()));
        writer.run.command = Vec::from_iter(program.map(|it| it.display().to_string()));
        writer.rename(
            rank,
            rank,
            program
                .and_then(Path::file_name)
                .unwrap_or_default()
                .as_encoded_bytes(),
            1,
        );
        writer.set_rank(
            rank,
            Rank {
                number: rank,
                ..Rank::default()
            },
        );
        map.libraries
            .iter()
            .for_each(|it| writer.map_code(rank, it.addresses.clone(), &it.path));
        let mut rest = &frames[..];
        for &(weight, depth) in &entries {
            let stack = writer.stack_of_addresses(
                rank,
                rest.split_off(..depth).unwrap_or_default(),
                depth >= header.max_depth as usize,
            );
            writer.push(
                rank,
                rank,
                1,
                Event::Sample {
                    sampler: SamplerId(0),
                    stack,
                    weight,
                },
            );
        }
        writer.end_process(rank);
    }
    Ok(writer.finish()?)
}

/// Where each module's code is said to be. The format has only addresses, so names need the file.
fn layout(definitions: &Definitions) -> BTreeMap<ModuleId, (u64, Vec<Library>)> {
    let modules = (1..)
        .zip(definitions.modules.values().filter(|it| !it.kernel))
        .filter_map(|(number, module)| {
            let (path, bias) = (Path::new(&module.path), number * SPACING);
            let binary = Binary::open(
                path,
                Search {
                    root: Path::new("/"),
                    path,
                },
                &hex::decode(&module.build_id).ok()?,
            )
            .ok()?;
            let libraries = binary.code_mappings(4096).map(|(_, it)| Library {
                addresses: bias.wrapping_add(it.start)..bias.wrapping_add(it.end),
                path: path.into(),
            });
            Some((module.id, (bias, libraries.collect())))
        });
    modules.collect()
}

/// Writes a pair of files for each rank, or else for each process.
pub fn export(dataset: &Dataset, folder: &Path) -> io::Result<Trust> {
    let (members, mut trust) = ranks::stacks(dataset);
    if members.is_empty() {
        return Err(io::Error::other("PFLW holds samples, and there are none"));
    }
    std::fs::create_dir_all(folder)?;
    let (layouts, mut lacks_names): (Vec<_>, _) = (
        dataset
            .recordings
            .iter()
            .map(|input| layout(&input.source.definitions))
            .collect(),
        false,
    );
    for (index, member) in (0..).zip(&members) {
        let (definitions, layout) = (
            &dataset.recordings[member.recording].source.definitions,
            &layouts[member.recording],
        );
        let mut counts = BTreeMap::<Vec<u64>, u64>::new();
        for &(stack, count) in &member.stacks {
            let chain = std::iter::successors(definitions.stacks.get(&stack), |it| {
                definitions.stacks.get(&it.caller?)
            });
            let in_kernel = |module: Option<ModuleId>| {
                module
                    .and_then(|id| definitions.modules.get(&id))
                    .is_some_and(|it| it.kernel)
            };
            let frames = chain
                .filter_map(|it| definitions.frames.get(&it.frame))
                .filter(|frame| !in_kernel(frame.module));
            let addresses = frames.take(DEEPEST).enumerate().map(|(depth, frame)| {
                let bias = frame.module.and_then(|id| layout.get(&id)).map(|it| it.0);
                lacks_names |= bias.is_none();
                bias.map_or(0, |bias| {
                    bias.wrapping_add(frame.address)
                        .wrapping_add((depth > 0).into())
                })
            });
            *counts.entry(addresses.collect()).or_default() += count;
        }
        let rank = member
            .rank
            .filter(|_| dataset.recordings.len() == 1)
            .unwrap_or(index);
        let path = folder.join(format!("perflow_mpi_rank_{rank}.pflw"));
        LibraryMap {
            rank,
            libraries: layout.values().flat_map(|it| it.1.clone()).collect(),
        }
        .write(&map_path(&path))?;
        let max_depth = counts
            .keys()
            .map(|frames| frames.len() + 1)
            .fold(128, usize::max)
            .min(DEEPEST) as u32;
        Profile {
            max_depth,
            entries: counts
                .into_iter()
                .map(|(frames, count)| Entry { count, frames })
                .collect(),
        }
        .write(&path, Compression::None)?;
    }
    trust.warnings.extend(lacks_names.then(|| {
        "PFLW holds only addresses, so frames whose files are not here have no names".into()
    }));
    Ok(trust)
}
