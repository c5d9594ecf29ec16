//! Exports samples as PerFlow's profiles: for each MPI rank a `.pflw` file of counted stacks, and a
//! library map.
//!
//! PFLW holds run-time addresses and no names, whereas a recording holds addresses within files. So
//! the export makes up an address space, and describes it in the library map.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use taillight_analysis::process_stacks::{ProcessStacks, StackCount, process_stacks};
use taillight_analysis::{Dataset, Trust};
use taillight_recording::{Definitions, ModuleId, StackId};
use taillight_sampler::pflw::{Compression, Entry, Library, LibraryMap, Profile, map_path};
use taillight_symbols::{Binary, Search};

/// The distance between modules in the made-up address space.
const MODULE_SPACING: u64 = 1 << 36;
const PAGE_BYTES: u64 = 4096;
const MAX_FRAMES: usize = 4096;
/// The lowest depth limit that an exported file states.
const MIN_DEPTH_LIMIT: usize = 128;

/// Writes a pair of files into `folder` for each rank, or without ranks for each process.
pub fn export(dataset: &Dataset, folder: &Path) -> io::Result<Trust> {
    let ProcessStacks {
        processes,
        mut trust,
    } = process_stacks(dataset);
    if processes.is_empty() {
        return Err(io::Error::other("PFLW holds samples, and there are none"));
    }
    taillight_builder::links::create_folder(folder)?;
    let mut spaces: Vec<_> = dataset
        .recordings
        .iter()
        .map(|recording| AddressSpace::new(&recording.source.definitions))
        .collect();

    for (index, process) in processes.iter().enumerate() {
        let space = &mut spaces[process.recording];
        let mut counts = BTreeMap::<Vec<u64>, u64>::new();
        for &StackCount { stack, samples } in &process.stacks {
            *counts.entry(space.addresses_of(stack)).or_default() += samples;
        }
        let rank = match process.rank {
            // The ranks of several recordings could collide.
            Some(rank) if dataset.recordings.len() == 1 => rank,
            _ => index as u32,
        };
        let path = folder.join(format!("perflow_mpi_rank_{rank}.pflw"));
        let libraries = space.libraries.clone();
        LibraryMap { rank, libraries }.write(&map_path(&path))?;
        profile_of(counts).write(&path, Compression::None)?;
    }
    if spaces.iter().any(|space| space.has_unplaced_frames) {
        trust.warnings.push(
            "PFLW holds only addresses, so frames whose files are not here have no names".into(),
        );
    }
    Ok(trust)
}

fn profile_of(counts_by_stack: BTreeMap<Vec<u64>, u64>) -> Profile {
    // A reader takes a stack that reaches the limit to be truncated, so the limit is above them all.
    let deepest = counts_by_stack.keys().map(Vec::len).max().unwrap_or(0);
    Profile {
        max_depth: (deepest + 1).clamp(MIN_DEPTH_LIMIT, MAX_FRAMES) as u32,
        entries: counts_by_stack
            .into_iter()
            .map(|(frames, count)| Entry { count, frames })
            .collect(),
    }
}

/// A made-up address space with those user-space modules of a recording whose files are here.
struct AddressSpace<'a> {
    definitions: &'a Definitions,
    /// What to add to an address in each module's file.
    biases: BTreeMap<ModuleId, u64>,
    /// The modules' executable mappings.
    libraries: Vec<Library>,
    /// [`Self::addresses_of`] has met a frame outside these modules.
    has_unplaced_frames: bool,
}

impl<'a> AddressSpace<'a> {
    fn new(definitions: &'a Definitions) -> Self {
        let mut biases = BTreeMap::new();
        let mut libraries = BTreeMap::<ModuleId, Vec<Library>>::new();
        let user_modules = definitions.modules.values().filter(|module| !module.kernel);
        for (number, module) in (1..).zip(user_modules) {
            let path = Path::new(&module.path);
            let Some(binary) = open_binary(path, &module.build_id) else {
                continue;
            };
            let bias: u64 = number * MODULE_SPACING;
            biases.insert(module.id, bias);
            let mappings = binary.code_mappings(PAGE_BYTES).map(|(_, range)| Library {
                addresses: bias.wrapping_add(range.start)..bias.wrapping_add(range.end),
                path: path.into(),
            });
            libraries.insert(module.id, mappings.collect());
        }
        Self {
            definitions,
            biases,
            libraries: libraries.into_values().flatten().collect(),
            has_unplaced_frames: false,
        }
    }

    /// The user-space frames of `stack`, innermost first. A frame outside the modules becomes 0.
    fn addresses_of(&mut self, stack: StackId) -> Vec<u64> {
        let Definitions {
            stacks,
            frames,
            modules,
            ..
        } = self.definitions;
        let is_kernel = |id: ModuleId| modules.get(&id).is_some_and(|module| module.kernel);
        let user_frames =
            std::iter::successors(stacks.get(&stack), |node| stacks.get(&node.caller?))
                .filter_map(|node| frames.get(&node.frame))
                .filter(|frame| !frame.module.is_some_and(is_kernel));

        let mut addresses = Vec::new();
        for frame in user_frames.take(MAX_FRAMES) {
            let Some(bias) = frame.module.and_then(|id| self.biases.get(&id)) else {
                self.has_unplaced_frames = true;
                addresses.push(0);
                continue;
            };
            // For a caller, a recording holds the return address minus one, and PFLW the return address.
            let is_caller = !addresses.is_empty();
            addresses.push(
                bias.wrapping_add(frame.address)
                    .wrapping_add(is_caller.into()),
            );
        }
        addresses
    }
}

/// `None` if the file is missing, or is another build than the one with the hexadecimal `build_id`.
fn open_binary(path: &Path, build_id: &str) -> Option<Binary> {
    let search = Search {
        root: Path::new("/"),
        path,
    };
    Binary::open(path, search, &hex::decode(build_id).ok()?).ok()
}
