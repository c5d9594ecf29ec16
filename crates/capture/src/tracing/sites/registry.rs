//! Resolves a process's sites, and holds all that is known of them.
//!
//! A site is one place that calls a hook or a probe. The runtime lists each site in the control
//! block, with raw addresses. To resolve a site is to find its function's name, its group, its frame
//! layout and the instructions that muting would patch.
//!
//! Terms:
//! - The runtime is Taillight's library inside the target.
//! - A control block is the shared memory that holds one process's tracing state.
//! - To mute a function is to stop tracing its calls, to save overhead.
//! - A group is all the functions of one name in one module, which are muted together.
//! - A process starts a new epoch whenever the recorder changes what is traced.

use std::rc::Rc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use rustc_hash::FxHashMap;
use taillight_recording::FunctionId;
use taillight_runtime::abi::{self, hook, level, mute_level};
use taillight_symbols::FileAddress;

use super::group::Group;
use super::machine_code::{self, SiteCode};
use super::probe_names;
use super::stubs::StubSites;
use super::table::{self, Site, SiteTable};
use super::versioned::Versioned;
use crate::tracing::connect::image::ProcessImage;
use crate::tracing::plan::TracePlan;
use crate::tracing::polling;
use crate::tracing::shadow_stack::FrameLayout;
use crate::tracing::stubs::{SiteRole, StubFunction};
use crate::tracing::writer::TraceWriter;

/// What muting needs to know of an entry or exit site.
pub struct PatchSite {
    /// The site's index in the control block.
    pub index: usize,
    pub group: u32,
    /// The index, in the control block, of the module that holds `instructions`.
    pub module: u16,
    /// Run-time addresses of the instructions that reach a hook for this site's function.
    pub instructions: Vec<u64>,
    /// Whether the site's own call of the hook could not be found, and is not in `instructions`.
    pub is_unpatchable: bool,
}

#[derive(PartialEq, Eq, Hash)]
struct GroupKey {
    module: u16,
    name: String,
    is_patched: bool,
}

#[derive(PartialEq, Eq, Hash)]
struct FunctionKey {
    module: u16,
    address: u64,
}

#[derive(Clone)]
struct KnownFunction {
    id: FunctionId,
    group: u32,
    name: Rc<str>,
    /// Whether its hooks read hardware counters.
    is_counted: bool,
}

/// One process's resolved sites, their groups, and what was traced in each epoch.
pub struct SiteRegistry {
    pub table: Box<SiteTable>,
    /// In the order in which they were resolved.
    pub patch_sites: Vec<PatchSite>,
    pub stubs: StubSites,
    /// A group's id is its index here.
    pub groups: Vec<Group>,
    /// Whether any group is muted.
    pub any_muted: Versioned<bool>,
    /// Whether the process records nothing at all.
    pub tracing_off: Versioned<bool>,
    group_ids: FxHashMap<GroupKey, u32>,
    /// An inlined function has many sites, and demangling its name takes tens of microseconds.
    functions: FxHashMap<FunctionKey, KnownFunction>,
    /// How many elements of the control block's `site_order` have been resolved.
    listed_sites_seen: usize,
}

impl SiteRegistry {
    /// An empty registry, for a process that starts at the trace [`level`] `initial_level`.
    pub fn new(initial_level: u32) -> Self {
        Self {
            table: table::empty_table(),
            patch_sites: Vec::new(),
            stubs: StubSites::default(),
            groups: Vec::new(),
            any_muted: Versioned::new(false),
            tracing_off: Versioned::new(initial_level == level::OFF),
            group_ids: FxHashMap::default(),
            functions: FxHashMap::default(),
            listed_sites_seen: 0,
        }
    }

    #[inline]
    pub fn group(&self, id: u32) -> &Group {
        &self.groups[id as usize]
    }

    /// Whether a muted or skipped function calls a hook in a way that cannot be patched out.
    pub fn has_unpatchable_calls(&self) -> bool {
        self.patch_sites.iter().any(|site| {
            site.is_unpatchable && self.group(site.group).mute_level.latest() > mute_level::TRACED
        })
    }

    /// Resolves every site that the process has reached, whether or not a record names the site.
    pub fn resolve_listed(&mut self, image: &ProcessImage, plan: &TracePlan, writer: &TraceWriter) {
        for listed in &image.memory().site_order()[self.listed_sites_seen..] {
            // Each element is an index plus one, and the list ends at a zero.
            let Some(index) = listed.load(Acquire).checked_sub(1) else {
                break;
            };
            self.listed_sites_seen += 1;
            self.resolve(index as usize, image, plan, writer);
        }
    }

    /// Resolves the site at `index` of the control block, and adds it to the table.
    ///
    /// Returns `None` if there is no valid site at `index`, or if the site was resolved before.
    #[cold]
    pub fn resolve(
        &mut self,
        index: usize,
        image: &ProcessImage,
        plan: &TracePlan,
        writer: &TraceWriter,
    ) -> Option<Site> {
        if let Some(number) = index.checked_sub(abi::SITES) {
            let site = self.resolve_stub(number as u32, plan, writer)?;
            self.table[index] = site.pack();
            return Some(site);
        }
        let shared = image.memory().sites().get(index)?;
        if Site::unpack(self.table[index]).is_resolved() {
            return None;
        }
        let mut site = Site {
            hook: shared.hook.load(Relaxed),
            layout: FrameLayout::INLINED,
            ..Site::default()
        };
        match site.hook {
            hook::ENTER | hook::EXIT | hook::TAIL_EXIT => {
                let function = self.function_of(shared, image, plan, writer)?;
                site.function = function.id;
                site.group = function.group;
                if function.is_counted {
                    shared.address.fetch_or(abi::Site::COUNTED, Relaxed);
                }
                site.layout = self.add_patch_site(index, site, &function.name, image);
            }
            hook::CALIBRATE_ENTER | hook::CALIBRATE_EXIT => {}
            _ if site.is_probe() => {
                site = probe_names::resolve(site, shared, image.memory(), &writer.builder)?;
            }
            _ => return None,
        }
        self.table[index] = site.pack();
        Some(site)
    }

    /// Resolves a stub's site, by its number in the recording's catalog.
    fn resolve_stub(
        &mut self,
        number: u32,
        plan: &TracePlan,
        writer: &TraceWriter,
    ) -> Option<Site> {
        let calibration = |hook| {
            Some(Site {
                hook,
                ..Site::default()
            })
        };
        let function = match number {
            abi::STUB_CALIBRATE_ENTER => return calibration(hook::CALIBRATE_ENTER),
            abi::STUB_CALIBRATE_EXIT => return calibration(hook::CALIBRATE_EXIT),
            _ => plan.selection.catalog.function_of(number)?,
        };
        let hook = match function.role(number) {
            SiteRole::Entry => hook::ENTER,
            SiteRole::Return | SiteRole::Jump => hook::EXIT,
            SiteRole::TailCall { target } => {
                let callee =
                    self.called_stub(function.planned.function_at(target)?, plan, writer)?;
                (self.stubs.tail_callees).insert(abi::SITES + number as usize, callee);
                hook::TAIL_CALL
            }
        };
        let index = self.called_stub(function, plan, writer)?;
        let called = self.stubs.get(index);
        Some(Site {
            function: called.id,
            group: called.group,
            layout: FrameLayout::PATCHED,
            hook,
        })
    }

    /// The function's index in [`Self::stubs`]. A new one joins the recording, in a group of its own.
    fn called_stub(
        &mut self,
        function: StubFunction,
        plan: &TracePlan,
        writer: &TraceWriter,
    ) -> Option<usize> {
        if let Some(index) = self.stubs.index_of(&function) {
            return Some(index);
        }
        writer.symbolizer.give_way();
        let (file, start) = (&function.planned.file, FileAddress(function.plan().start));
        let (id, symbol) = writer.symbolizer.patched_function(
            &writer.builder,
            file,
            start,
            function.was_late(),
        )?;
        let name = symbol.unwrap_or_else(|| file.name_or_address(start));
        let mut group = Group::new(&name, plan, plan.selection.is_probed(&function));
        let index = self.stubs.add(
            function,
            id,
            self.groups.len() as u32,
            polling::is_poll(&name),
        );
        group.functions.push(id);
        group.stub = Some(index);
        // Only a name that the symbols lack, or the tail callee of a named function, gets here.
        if group.mute_level.latest() == mute_level::SKIPPED {
            group.mute_level = Versioned::new(mute_level::TRACED);
        }
        self.groups.push(group);
        Some(index)
    }

    /// The function whose entry or exit `shared` reports. A new one joins the recording and its group.
    fn function_of(
        &mut self,
        shared: &abi::Site,
        image: &ProcessImage,
        plan: &TracePlan,
        writer: &TraceWriter,
    ) -> Option<KnownFunction> {
        let key = FunctionKey {
            module: shared.function_module.load(Relaxed),
            address: shared.function.load(Relaxed),
        };
        if let Some(known) = self.functions.get(&key) {
            return Some(known.clone());
        }
        // New functions come in bursts, and rings fill fast until the hot ones are muted.
        writer.symbolizer.give_way();
        let function = identify_function(&key, image, plan, writer)?;
        let known = KnownFunction {
            id: function.id,
            group: self.add_to_group(&function, plan),
            is_counted: plan.reads_counters && plan.keep.matches(&function.name),
            name: function.name.into(),
        };
        self.functions.insert(key, known.clone());
        Some(known)
    }

    /// Adds the function to the group of its name, which may be new. Returns the group's id.
    fn add_to_group(&mut self, function: &SiteFunction, plan: &TracePlan) -> u32 {
        let key = GroupKey {
            module: function.module,
            name: function.name.clone(),
            is_patched: function.is_patched,
        };
        let group_id = *self.group_ids.entry(key).or_insert_with(|| {
            self.groups.push(match function.is_patched {
                true => Group::skipped(),
                false => Group::new(&function.name, plan, false),
            });
            self.groups.len() as u32 - 1
        });
        let functions = &mut self.groups[group_id as usize].functions;
        if !functions.contains(&function.id) {
            functions.push(function.id);
        }
        group_id
    }

    /// Finds the instructions to patch for an entry or exit site. Returns the site's frame layout.
    fn add_patch_site(
        &mut self,
        index: usize,
        site: Site,
        name: &str,
        image: &ProcessImage,
    ) -> FrameLayout {
        let shared = &image.memory().sites()[index];
        let module = shared.address_module.load(Relaxed);
        // A tail exit's address is in the function's caller, whose code says nothing of the function.
        // The jump to the hook is patched with the function's entry site.
        let is_tail_exit = site.hook == hook::TAIL_EXIT;
        let code = match image.module(module) {
            Some(loaded) if !is_tail_exit => machine_code::inspect(shared, &loaded, name),
            _ => SiteCode::UNKNOWN,
        };
        self.patch_sites.push(PatchSite {
            index,
            group: site.group,
            module,
            instructions: code.hook_call.into_iter().chain(code.tail_jumps).collect(),
            is_unpatchable: code.hook_call.is_none() && !is_tail_exit,
        });
        code.layout
    }
}

/// The function whose entry or exit a site reports.
struct SiteFunction {
    id: FunctionId,
    /// The index of the function's module in the control block.
    module: u16,
    /// The function's symbol, or else `file+0xaddress`.
    name: String,
    /// Whether a patch times it too, so that its hooks have to stay silent.
    is_patched: bool,
}

/// Adds the site's function to the recording, and looks up its name.
fn identify_function(
    key: &FunctionKey,
    image: &ProcessImage,
    plan: &TracePlan,
    writer: &TraceWriter,
) -> Option<SiteFunction> {
    let module = key.module;
    let loaded = image.module(module);
    let file = loaded.as_ref().map(|loaded| &loaded.file);
    let bias = loaded.as_ref().map_or(0, |loaded| loaded.bias);
    let address = FileAddress::from_run_time(key.address, bias);
    let (id, symbol) = writer.symbolizer.function(&writer.builder, file, address)?;
    let name = symbol.unwrap_or_else(|| {
        let file_name = file
            .and_then(|file| file.path.file_name())
            .unwrap_or_default();
        format!("{}+{:#x}", file_name.display(), address.0)
    });
    let is_patched = file.is_some_and(|file| plan.selection.is_probed_at(file, address));
    Some(SiteFunction {
        id,
        module,
        name,
        is_patched,
    })
}
