//! The pass that sums up the calls of each function.

use std::sync::Arc;

use taillight_recording::Ending;

use super::pass::{Call, CallPass, OffCpu, ThreadLayer};
use crate::dataset::catalog::Symbol;
use crate::passes::muting::MutingHistory;
use crate::stats::timing::Durations;

/// How many distinct call paths are counted for each function.
const COUNTED_PATHS: usize = 4;
/// An odd constant with well-mixed bits, for hashing call paths.
const HASH_FACTOR: u64 = 0x9e37_79b9_7f4a_7c15;

/// Whether the pass also counts call paths, which only the summary needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Paths {
    Counted,
    Ignored,
}

/// A function's longest call, going by its time without the hooks' cost.
#[derive(Clone, Copy, Debug, Default)]
pub struct LongestCall {
    /// The thread's [`ThreadLayer::thread_number`].
    pub thread_number: usize,
    pub began: u64,
    pub raw_ns: u64,
}

/// How many calls took one path. A path is the sequence of all calls made under a call.
#[derive(Clone, Copy, Default)]
struct PathCount {
    /// 0 for the path with no calls.
    hash: u64,
    calls: u64,
}

/// The sums of one function's calls. Times without `raw` have the hooks' cost subtracted.
#[derive(Clone, Default)]
pub struct FunctionStats {
    /// Entries seen.
    pub count: u64,
    /// Calls that a jump left.
    pub inferred: u64,
    /// A recursive function's totals count only its outermost calls.
    pub total_ns: f64,
    pub raw_total_ns: u64,
    pub self_ns: f64,
    pub raw_self_ns: u64,
    /// The parts of `total_ns` and `self_ns` in which the thread had no CPU.
    pub off_cpu_ns: f64,
    pub self_off_cpu_ns: f64,
    pub durations: Durations,
    pub longest: LongestCall,
    /// Whether it calls a muted function, whose time its self time then holds.
    pub calls_muted: bool,
    /// The numbers of the processes that called it, in order.
    pub processes: Vec<usize>,
    /// Whole calls during which nothing was muted or removed. Only those have their paths counted.
    pub fully_visible_calls: u64,
    paths: [PathCount; COUNTED_PATHS],
}

impl FunctionStats {
    /// At least how many calls took the most common path, leaving out calls that made no calls.
    pub fn calls_on_common_path(&self) -> u64 {
        let with_callees = self.paths.iter().filter(|path| path.hash != 0);
        with_callees.map(|path| path.calls).max().unwrap_or(0)
    }

    /// A new path takes the place of the rarest, so the counts are lower bounds.
    #[inline(always)]
    fn count_path(&mut self, hash: u64, calls: u64) {
        match self.paths.iter_mut().find(|path| path.hash == hash) {
            Some(path) => path.calls += calls,
            None => {
                if let Some(rarest) = self.paths.iter_mut().min_by_key(|path| path.calls) {
                    *rarest = PathCount { hash, calls };
                }
            }
        }
    }

    fn merge(&mut self, later: &Self) {
        self.count += later.count;
        self.inferred += later.inferred;
        self.total_ns += later.total_ns;
        self.raw_total_ns = self.raw_total_ns.saturating_add(later.raw_total_ns);
        self.self_ns += later.self_ns;
        self.raw_self_ns = self.raw_self_ns.saturating_add(later.raw_self_ns);
        self.off_cpu_ns += later.off_cpu_ns;
        self.self_off_cpu_ns += later.self_off_cpu_ns;
        if later.durations.corrected.max() > self.durations.corrected.max() {
            self.longest = later.longest;
        }
        self.durations.merge(&later.durations);
        self.calls_muted |= later.calls_muted;
        for &process in &later.processes {
            if self.processes.last() < Some(&process) {
                self.processes.push(process);
            }
        }
        self.fully_visible_calls += later.fully_visible_calls;
        for path in later.paths.iter().filter(|path| path.calls > 0) {
            self.count_path(path.hash, path.calls);
        }
    }
}

/// A function that the pass has met.
struct Slot {
    symbol: Symbol,
    /// The last process that called the function, and whether that process muted it at some time.
    process_number: usize,
    is_muted: bool,
    stats: FunctionStats,
}

/// What is kept for an open call.
#[derive(Default)]
pub struct Frame {
    /// A polynomial hash of the callees so far, so that the hashes of two pieces can be joined.
    path_hash: u64,
    callees: u32,
    calls_muted: bool,
}

/// The statistics of every function that was called.
pub struct CallStats {
    /// For each symbol, its index in `slots`, or `NO_SLOT`. A batch meets few of all the symbols.
    slot_of: Vec<u32>,
    slots: Vec<Slot>,
    paths: Paths,
    /// The thread that is being read.
    thread_number: usize,
    process_number: usize,
    muting: Arc<MutingHistory>,
}

const NO_SLOT: u32 = u32::MAX;
const NO_PROCESS: usize = usize::MAX;

impl CallStats {
    /// `symbols` is the size of the catalog.
    pub fn new(symbols: usize, paths: Paths) -> Self {
        Self {
            slot_of: vec![NO_SLOT; symbols],
            slots: Vec::new(),
            paths,
            thread_number: 0,
            process_number: 0,
            muting: Arc::default(),
        }
    }

    /// `None` for a function that was never called.
    pub fn get(&self, symbol: Symbol) -> Option<&FunctionStats> {
        let slot = self.slots.get(self.slot_of[symbol.index()] as usize)?;
        Some(&slot.stats)
    }

    fn slot_index(&mut self, symbol: Symbol) -> usize {
        let index = &mut self.slot_of[symbol.index()];
        if *index == NO_SLOT {
            *index = self.slots.len() as u32;
            self.slots.push(Slot {
                symbol,
                process_number: NO_PROCESS,
                is_muted: false,
                stats: FunctionStats::default(),
            });
        }
        *index as usize
    }

    /// The slot of a function that the current process has called.
    #[inline(always)]
    fn called(&mut self, symbol: Symbol) -> &mut Slot {
        let index = self.slot_of[symbol.index()] as usize;
        if self
            .slots
            .get(index)
            .is_some_and(|slot| slot.process_number == self.process_number)
        {
            &mut self.slots[index]
        } else {
            self.first_call_in_process(symbol)
        }
    }

    #[cold]
    fn first_call_in_process(&mut self, symbol: Symbol) -> &mut Slot {
        let index = self.slot_index(symbol);
        let slot = &mut self.slots[index];
        slot.process_number = self.process_number;
        slot.is_muted = self.muting.muted_ns(symbol) > 0;
        if slot.stats.processes.last() < Some(&self.process_number) {
            slot.stats.processes.push(self.process_number);
        }
        slot
    }
}

impl CallPass for CallStats {
    type Frame = Frame;
    type Suspended = Frame;

    fn begin_layer(&mut self, layer: &ThreadLayer) {
        self.thread_number = layer.thread_number;
        self.process_number = layer.process_number;
        self.muting = layer.muting.clone();
    }

    #[inline(always)]
    fn enter(&mut self, _: Symbol, _: Option<&Frame>) -> Frame {
        Frame::default()
    }

    #[inline(always)]
    fn leave(&mut self, call: &Call, frame: Frame, parent: Option<&mut Frame>) {
        let thread_number = self.thread_number;
        let counts_paths = self.paths == Paths::Counted;
        let may_hide_callees = counts_paths && self.muting.has_removed_by(call.began + call.raw_ns);
        let Slot {
            stats, is_muted, ..
        } = self.called(call.symbol);
        stats.count += u64::from(call.entered);
        stats.self_ns += call.self_ns;
        stats.raw_self_ns = stats.raw_self_ns.saturating_add(call.raw_self_ns);
        stats.calls_muted |= frame.calls_muted;
        if call.outermost {
            stats.total_ns += call.ns;
            stats.raw_total_ns = stats.raw_total_ns.saturating_add(call.raw_ns);
        }
        if call.is_whole() {
            if call.ns > stats.durations.corrected.max() as i64 as f64 {
                stats.longest = LongestCall {
                    thread_number,
                    began: call.began,
                    raw_ns: call.raw_ns,
                };
            }
            stats.durations.add(call.ns, call.raw_ns);
            if counts_paths && call.fully_visible && !may_hide_callees {
                stats.fully_visible_calls += 1;
                stats.count_path(frame.path_hash, 1);
            }
        } else if call.ending == Some(Ending::Inferred) {
            stats.inferred += 1;
        }
        if let Some(parent) = parent {
            parent.calls_muted |= *is_muted;
            if counts_paths {
                let callee_hash = frame.path_hash.rotate_left(29) ^ (u64::from(call.symbol.0) + 1);
                parent.path_hash = parent
                    .path_hash
                    .wrapping_add(callee_hash)
                    .wrapping_mul(HASH_FACTOR);
                parent.callees = parent.callees.wrapping_add(1);
            }
        }
    }

    fn off_cpu(&mut self, time: OffCpu, _: &Frame) {
        let stats = &mut self.called(time.symbol).stats;
        if time.outermost {
            stats.off_cpu_ns += time.ns;
        }
        if time.innermost {
            stats.self_off_cpu_ns += time.ns;
        }
    }

    fn suspend(&mut self, frame: Frame) -> Frame {
        frame
    }

    fn resume(&mut self, frame: &mut Frame, later: Frame) {
        let shifted = frame
            .path_hash
            .wrapping_mul(HASH_FACTOR.wrapping_pow(later.callees));
        frame.path_hash = shifted.wrapping_add(later.path_hash);
        frame.calls_muted |= later.calls_muted;
    }

    fn merge(&mut self, later: Self) {
        for slot in &later.slots {
            let index = self.slot_index(slot.symbol);
            self.slots[index].stats.merge(&slot.stats);
        }
    }
}
