//! What each of a process's hook call sites is: its function, its frame and how to patch it.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use rustc_hash::FxHashMap;
use taillight_recording::{Calls, FunctionId};
use taillight_runtime::abi::{self, Record, SITES, hook, rank};
use taillight_symbols::FileAddress;

use super::image::{Image, Loaded};
use super::probes;
use super::scribe::Scribe;
use super::stack::{Entry, Shape};
use super::staged::Staged;
use super::tracer::Plan;

/// What the hot path needs of a site.
#[derive(Clone, Copy, Default)]
pub struct Site {
    pub function: FunctionId,
    /// For a probe, the id of its stage.
    pub group: u32,
    pub shape: Shape,
    pub hook: u8,
}

/// For each slot of the process's table, a packed [`Site`]. Untouched zeroes take no memory.
pub type SiteTable = [[u32; 4]; SITES];

impl Site {
    /// The site that a record names. One that is yet to be learned has no hook.
    #[inline(always)]
    pub fn of(what: u32, table: &SiteTable) -> Option<Self> {
        let &[function, group, frame_bytes, flags] =
            table.get((what / Record::SITE_STEP) as usize)?;
        Some(Self {
            function: FunctionId(function),
            group,
            shape: Shape {
                frame_bytes,
                play: flags >> 8,
            },
            hook: flags as u8,
        })
    }

    #[inline(always)]
    pub fn is_exit(&self) -> bool {
        matches!(self.hook, hook::EXIT | hook::TAIL_EXIT)
    }

    #[inline(always)]
    pub fn is_probe(&self) -> bool {
        (hook::SPAN_BEGIN..=hook::TRIGGER).contains(&self.hook)
    }

    #[inline(always)]
    pub fn entry(&self, what: u32, stack: u32) -> Entry {
        Entry {
            function: self.function,
            group: self.group,
            site: what,
            shape: self.shape,
            stack,
        }
    }
}

/// What muting needs of a site.
pub struct Place {
    pub slot: usize,
    pub group: u32,
    pub module: u16,
    /// Run-time addresses of the instructions that reach a hook for this site's function.
    pub instructions: Vec<u64>,
    /// Whether the site's own call is missing from those.
    pub unpatchable: bool,
}

/// The functions of one name in one module, which are muted together.
///
/// An inline function in a header has a copy, at its own address, for each file that uses it.
#[derive(Default)]
pub struct Group {
    pub rank: Staged<u32>,
    pub kept: bool,
    pub functions: Vec<FunctionId>,
    /// Calls in windows since it was muted, and what had gone by of them then.
    pub window_calls: u64,
    pub windows_before: (u32, f64),
    pub times_muted: u32,
}

pub struct Sites {
    pub table: Box<SiteTable>,
    pub places: Vec<Place>,
    pub groups: Vec<Group>,
    pub any_muted: Staged<bool>,
    /// Whether nothing at all is recorded.
    pub off: Staged<bool>,
    group_ids: FxHashMap<(u16, String), u32>,
    /// How much of the process's list of sites has been looked at.
    listed: usize,
}

impl Sites {
    pub fn new(off: bool) -> Self {
        let (places, groups, any_muted, group_ids) = Default::default();
        Self {
            table: vec![[0; 4]; SITES].try_into().expect("it has that length"),
            places,
            groups,
            any_muted,
            off: Staged::new(off),
            group_ids,
            listed: 0,
        }
    }

    /// Learns the sites that the process has met but may not have recorded.
    pub fn catch_up(&mut self, image: &Image, plan: &Plan, scribe: &Scribe) {
        let listed = image.control().site_order[self.listed..]
            .iter()
            .map(|entry| entry.load(Acquire));
        for slot in listed.map_while(|entry| entry.checked_sub(1)) {
            self.listed += 1;
            self.learn(slot as usize, image, plan, scribe);
        }
    }

    #[cold]
    pub fn learn(
        &mut self,
        slot: usize,
        image: &Image,
        plan: &Plan,
        scribe: &Scribe,
    ) -> Option<()> {
        let shared = image
            .control()
            .sites
            .get(slot)
            .filter(|_| self.table[slot][3] == 0)?;
        let mut site = Site {
            hook: shared.hook.load(Relaxed),
            shape: Shape::inlined(false),
            ..Site::default()
        };
        if matches!(site.hook, hook::ENTER | hook::EXIT | hook::TAIL_EXIT) {
            let module = shared.function_module.load(Relaxed);
            let loaded = image.module(module);
            let file = loaded.as_ref().map(|loaded| &loaded.file);
            let address = FileAddress::from_run_time(
                shared.function.load(Relaxed),
                loaded.as_ref().map_or(0, |it| it.bias),
            );
            let name;
            (site.function, name) = scribe.symbolizer.function(&scribe.builder, file, address)?;
            let name = name.unwrap_or_else(|| {
                let file_name = file
                    .and_then(|file| file.path.file_name())
                    .unwrap_or_default();
                format!("{}+{:#x}", file_name.display(), address.0)
            });
            site.group = self.group(module, &name, site.function, plan);
            if plan.counts && plan.keep.matches(&name) {
                shared.address.fetch_or(abi::Site::COUNTED, Relaxed);
            }

            let module = shared.address_module.load(Relaxed);
            let unpatchable = site.hook != hook::TAIL_EXIT;
            let mut place = Place {
                slot,
                group: site.group,
                module,
                instructions: Vec::new(),
                unpatchable,
            };
            if let Some(host) = image
                .module(module)
                .filter(|_| site.hook != hook::TAIL_EXIT)
            {
                inspect(shared, &host, &name, &mut site.shape, &mut place);
            }
            self.places.push(place);
        } else if site.is_probe() {
            probes::learn(&mut site, shared, image, &scribe.builder)?;
        } else if !matches!(site.hook, hook::CALIBRATE_ENTER | hook::CALIBRATE_EXIT) {
            return None;
        }
        self.table[slot] = [
            site.function.0,
            site.group,
            site.shape.frame_bytes,
            site.shape.play << 8 | u32::from(site.hook),
        ];
        Some(())
    }

    fn group(&mut self, module: u16, name: &str, function: FunctionId, plan: &Plan) -> u32 {
        let id = *self
            .group_ids
            .entry((module, name.to_owned()))
            .or_insert_with(|| {
                let kept = plan.keep.matches(name) | plan.triggers.matches(name);
                let is_listed = plan.settings.muted.iter().flatten().any(|it| it == name);
                let is_skipped = !kept
                    && (plan.skip.matches(name) || is_listed || plan.settings.calls == Calls::Off);
                let rank = if is_skipped {
                    rank::SKIPPED
                } else {
                    rank::TRACED
                };
                self.groups.push(Group {
                    rank: Staged::new(rank),
                    kept,
                    ..Group::default()
                });
                self.groups.len() as u32 - 1
            });
        let functions = &mut self.groups[id as usize].functions;
        if !functions.contains(&function) {
            functions.push(function);
        }
        id
    }
}

/// Reads the code around a hook call.
fn inspect(
    shared: &abi::Site,
    host: &Loaded,
    name: &str,
    shape: &mut Shape,
    place: &mut Place,
) -> Option<()> {
    let after = FileAddress::from_run_time(
        shared.address.load(Acquire) & !(abi::Site::RETIRED | abi::Site::COUNTED),
        host.bias,
    );
    let (start, body) = host.file.body_at(FileAddress(after.0.wrapping_sub(1)))?;
    *shape = Shape::inlined(body.moves_stack);
    if let Some(call) = body.call_returning_to(after) {
        place.instructions.push(call.at_run_time(host.bias));
        place.unpatchable = false;
    }
    (_, shape.frame_bytes) = body
        .first_call
        .filter(|call| call.0 == after && shared.hook.load(Relaxed) == hook::ENTER)?;
    // A tail call of the exit hook belongs to the function that the code is, or is a clone of.
    let is_clone = || {
        host.file.name_at(start).is_some_and(|it| {
            it.strip_prefix(name)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', ' ']))
        })
    };
    if start.at_run_time(host.bias) == shared.function.load(Relaxed) || is_clone() {
        place.instructions.extend(
            body.jumps_out
                .iter()
                .map(|jump| jump.at_run_time(host.bias)),
        );
    }
    Some(())
}
