//! Gathers the calls of one function, or the spans of one name, into a reservoir for `why`.

use std::sync::Mutex;

use taillight_recording::{Layer, NameKind, TimeRange};

use super::instance::{Instance, RecordedThread};
use super::reservoir::Reservoir;
use crate::dataset::catalog::Symbol;
use crate::passes::calls::pass::{Call, CallPass, ThreadLayer};
use crate::passes::shared::SharedPasses;

/// About how many calls [`near_slowest`] reads on each side of the slowest.
const NEIGHBOURS: u64 = 200;
const MANY_CALLS: u64 = 5_000_000;

/// Reads every call of `name`, and keeps at least the `top` slowest.
pub fn all(passes: &SharedPasses, name: Symbol, top: usize) -> Reservoir {
    gather(passes, &layers_of(passes, name), name, top)
}

/// Whether there are so many calls that reading them all again would be felt.
pub fn are_many(passes: &SharedPasses) -> bool {
    let stats = &passes.calls().stats;
    let functions = passes.dataset.catalog.symbols();
    let counts = functions.filter_map(|symbol| Some(stats.get(symbol)?.count));
    counts.fold(0, u64::saturating_add) > MANY_CALLS
}

/// Reads only the slowest call of `name`, and the calls around it on the same thread. `None` if no
/// typical call is among those.
pub fn near_slowest(passes: &SharedPasses, name: Symbol) -> Option<Reservoir> {
    let calls = passes.calls();
    let stats = calls.stats.get(name)?;
    let slowest = stats.longest;
    let mut layers = layers_of(passes, name);
    layers.retain(|layer| layer.thread_number == slowest.thread_number);
    for layer in &mut layers {
        let overhead = &calls.read.threads[layer.thread_number].overhead;
        let lifetime_ns = overhead
            .last_ns
            .saturating_sub(overhead.first_ns.unwrap_or(0));
        let spacing_ns = lifetime_ns / stats.durations.count().max(1);
        let margin_ns = spacing_ns.saturating_mul(NEIGHBOURS);
        let ended = slowest.began + slowest.raw_ns;
        layer.range = TimeRange {
            from: layer.range.clamp(slowest.began.saturating_sub(margin_ns)),
            to: layer.range.clamp(ended.saturating_add(margin_ns)),
        };
    }
    let reservoir = gather(passes, &layers, name, 1);
    let median_ns = stats.durations.raw.quantile(0.5);
    let nearest_ns = reservoir.typical(median_ns).first()?.duration_ns;
    (nearest_ns.abs_diff(median_ns) <= median_ns / 4).then_some(reservoir)
}

/// For each thread, the layer that calls of `name` are in.
fn layers_of<'a>(passes: &SharedPasses<'a>, name: Symbol) -> Vec<ThreadLayer<'a>> {
    let wanted = match passes.dataset.kind(name) {
        NameKind::Span => Layer::Span,
        NameKind::Uprobed => Layer::Uprobe,
        _ => Layer::Call,
    };
    let layers = passes.call_reader().layers.iter();
    layers
        .filter(|layer| layer.layer == wanted)
        .cloned()
        .collect()
}

fn gather<'a>(
    passes: &SharedPasses<'a>,
    layers: &[ThreadLayer<'a>],
    name: Symbol,
    top: usize,
) -> Reservoir {
    let spare_lists = Mutex::new(Vec::new());
    let new_batch = || Gatherer {
        name,
        thread: RecordedThread::default(),
        reservoir: None,
        listed: spare_lists
            .lock()
            .expect("no panic holds the lock")
            .pop()
            .unwrap_or_default(),
        spare_lists: &spare_lists,
    };
    let mut total = Gatherer {
        reservoir: Some(Reservoir::new(top)),
        ..new_batch()
    };
    passes.call_reader().read(layers, &mut total, new_batch);
    total.reservoir.expect("the total has a reservoir")
}

struct FoundCall {
    thread: RecordedThread,
    time: TimeRange,
}

/// The pass that finds the calls of `name`. A batch only lists its calls, and the total adds them to
/// the reservoir in order. So the random choices do not depend on how the events were divided.
struct Gatherer<'a> {
    name: Symbol,
    /// The thread that is being read.
    thread: RecordedThread,
    /// Only the total has a reservoir.
    reservoir: Option<Reservoir>,
    /// A batch's calls.
    listed: Vec<FoundCall>,
    /// The emptied lists of merged batches. A new list would cost megabytes of page faults.
    spare_lists: &'a Mutex<Vec<Vec<FoundCall>>>,
}

impl Gatherer<'_> {
    #[inline(always)]
    fn add(&mut self, call: FoundCall) {
        match &mut self.reservoir {
            Some(reservoir) => reservoir.add(call.time, || {
                Instance::on_thread(call.thread, Some(self.name), call.time)
            }),
            None => self.listed.push(call),
        }
    }
}

impl CallPass for Gatherer<'_> {
    type Frame = ();
    type Suspended = ();

    fn begin_layer(&mut self, layer: &ThreadLayer) {
        self.thread = RecordedThread::new(layer.recording, layer.thread);
    }

    #[inline(always)]
    fn enter(&mut self, _: Symbol, _: Option<&()>) {}

    #[inline(always)]
    fn leave(&mut self, call: &Call, (): (), _: Option<&mut ()>) {
        if call.symbol == self.name && call.is_whole() {
            self.add(FoundCall {
                thread: self.thread,
                time: call.time(),
            });
        }
    }

    fn suspend(&mut self, (): ()) {}

    fn merge(&mut self, mut later: Self) {
        for call in later.listed.drain(..) {
            self.add(call);
        }
        self.spare_lists
            .lock()
            .expect("no panic holds the lock")
            .push(later.listed);
    }
}
