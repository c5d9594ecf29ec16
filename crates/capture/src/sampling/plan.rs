//! The perf events that a recording uses, and what becomes of each event's samples.
//!
//! `planner.rs` makes the [`Plan`] before the target starts. The rest of `sampling` only reads it.
//!
//! The runtime is Taillight's library inside the target.

use taillight_perf::{Contents, Event, Request, Tracefs};
use taillight_recording::{CallGraph, Role, Sampler, SamplerId, Warning};

use super::uprobe_stack::Edge;

/// About how many bytes a sample takes besides its copy of the stack.
const SAMPLE_OVERHEAD_BYTES: u64 = 512;
const SAMPLES_PER_RING: u32 = 16;
const MIN_STACK_BYTES: u32 = 4 << 10;

/// What becomes of a source's samples.
pub enum Purpose {
    /// Each sample is unwound, and recorded with its stack.
    Sample,
    /// Each sample marks the end of a page fault.
    FaultEnd,
    /// Each sample is a `sched_waking` record, with the woken thread's tid at `tid_offset`.
    Wake { tid_offset: usize },
    /// Each sample is a uprobe's hit on an entry or exit of `function`.
    Uprobe { function: String, edge: Edge },
}

/// One source of samples: a perf event, or the runtime's timer.
pub struct Source {
    /// How the recording describes the source.
    pub definition: Sampler,
    /// How to open the perf event. `None` for the timer, and for an event that cannot be measured.
    pub request: Option<Request>,
    pub purpose: Purpose,
}

impl Source {
    pub fn is_of_page_faults(&self) -> bool {
        let event = &self.definition.event;
        ["page-faults", "minor-faults", "major-faults"].contains(&event.as_str())
    }

    /// About how many bytes one sample takes, if the samples hold a copy of the stack.
    pub fn stack_sample_bytes(&self) -> Option<u64> {
        match self.request.as_ref()?.contents {
            Contents::Stack { bytes, .. } => Some(u64::from(bytes) + SAMPLE_OVERHEAD_BYTES),
            _ => None,
        }
    }
}

/// How uprobes are kept in a process whose children exit.
///
/// On a context switch between a parent and its child, the kernel may swap the two tasks' inherited
/// events. If the child then exits holding the parent's events, the kernel removes the uprobes from
/// the parent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UprobeKeepAlive {
    /// Open an inherited event that forbids the swap. This needs Linux 6.12.
    NoContextSwap,
    /// Open a disabled copy of each uprobe on each process, as soon as the process is seen.
    PerProcessCopy,
}

/// What a recording samples.
pub struct Plan {
    /// Indexed by [`SamplerId`].
    pub sources: Vec<Source>,
    /// Whether perf events can be opened at all.
    pub has_perf: bool,
    /// The CPUs that the target may use.
    pub cpus: Vec<u32>,
    /// Set if the runtime's timer is to run.
    pub timer: Option<TimerPlan>,
    /// About how many bytes of samples with stacks a busy CPU produces in a second.
    pub bytes_per_second: u64,
    pub call_graph: CallGraph,
    /// Whether samples copy less stack than they would with larger rings.
    pub stacks_are_cut_to_fit: bool,
    /// What to tell the user, once there is a recording to put the warnings in.
    pub warnings: Vec<Warning>,
    /// `None` if there are no uprobes.
    pub uprobe_keep_alive: Option<UprobeKeepAlive>,
    /// Owns the definitions of the uprobes. Must be dropped after their events are closed.
    pub tracefs: Option<Tracefs>,
}

impl Plan {
    pub fn source(&self, id: SamplerId) -> &Source {
        &self.sources[id.0 as usize]
    }

    /// About how many bytes the largest sample with a stack takes.
    pub fn largest_sample(&self) -> usize {
        let sizes = self.sources.iter().filter_map(Source::stack_sample_bytes);
        sizes.max().unwrap_or(0) as usize
    }

    /// Cuts each sample's copy of the stack, so that a ring of `ring_bytes` holds enough samples for the
    /// recorder to wake up in time. A size that the user chose is cut only if it has to be.
    pub fn fit_stacks(&mut self, ring_bytes: u32) {
        let most = match self.call_graph {
            CallGraph::DwarfSized(_) => ring_bytes / 2,
            _ => (ring_bytes / SAMPLES_PER_RING).max(MIN_STACK_BYTES),
        };
        for request in self
            .sources
            .iter_mut()
            .filter_map(|source| source.request.as_mut())
        {
            if let Contents::Stack { bytes, .. } = &mut request.contents
                && *bytes > most
            {
                *bytes = most;
                self.stacks_are_cut_to_fit = true;
            }
        }
    }

    /// The counters that the processor's PMU counts, which a traced thread could read for itself.
    pub fn readable_counters(&self) -> impl Iterator<Item = (SamplerId, &Event)> {
        self.sources.iter().filter_map(|source| {
            let event = &source.request.as_ref()?.event;
            let is_readable = source.definition.role == Role::Counter && !event.is_occurrence();
            is_readable.then_some((source.definition.id, event))
        })
    }
}

/// Sampling by a timer signal inside the target.
#[derive(Clone, Copy)]
pub struct TimerPlan {
    pub sampler: SamplerId,
    pub period_ns: u64,
}
