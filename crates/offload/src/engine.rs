//! The interface between the benchmark and a compression engine.
//!
//! All data is raw deflate, and each request is independent. Before timing starts, a session is
//! loaded with *slots*, each a source and a destination buffer. A request's *tag* is its slot's
//! number.

use crate::results::{Op, Totals};

use crate::round::Round;
use crate::{Result, TickClock};

/// One queue of an engine, such as a device's ring pair, which one thread uses.
pub struct Instance {
    pub name: String,
    pub numa_node: Option<u32>,
    pub is_polled: bool,
}

/// What an engine needs to know to open a session.
#[derive(Clone)]
pub struct Setup {
    pub op: Op,
    pub level: u32,
    /// The number of slots that will be loaded.
    pub slots: usize,
    /// The number of pieces in each scatter-gather list.
    pub segments: usize,
    /// The size of the largest buffer, in bytes.
    pub largest: usize,
    /// Whether a software codec is created anew for each request, and not just reset.
    pub fresh_stream: bool,
    /// The CPUs that no benchmark thread is pinned to.
    pub spare_cpus: Vec<usize>,
    pub clock: TickClock,
}

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// Success, with the number of bytes produced.
    Done(usize),
    /// The destination was too small.
    Overflow,
    /// The engine's own check of its output failed.
    Unverified,
    /// Any other failure, with the engine's error code.
    Failed(i32),
}

/// A finished request, as [`Session::poll`] returns it.
#[derive(Clone, Copy)]
pub struct Completion {
    pub tag: u32,
    pub status: Status,
    /// When the engine finished, in ticks of the setup's clock, if the engine knows.
    pub finished: Option<u64>,
}

/// A compression device or library.
pub trait Engine: Sync {
    fn instances(&self) -> Vec<Instance>;

    /// Whether any number of threads may use its one instance.
    fn is_shared(&self) -> bool {
        false
    }

    /// Whether the engine produces real outputs, which can be verified.
    fn does_work(&self) -> bool {
        true
    }

    /// The smallest destination that the engine accepts, in bytes.
    fn least_room(&self) -> usize {
        1
    }

    /// Called on the thread that will use the session.
    fn open(&self, instance: usize, setup: &Setup) -> Result<Box<dyn Session + '_>>;
}

/// One thread's use of one instance.
pub trait Session {
    /// Gives the next slot its source, and a destination of `room` bytes.
    fn load(&mut self, source: &[u8], room: usize) -> Result<()>;

    /// Submits requests in order, and returns how many the engine took. Zero means that its queue
    /// is full.
    fn submit(&mut self, tags: &[u32]) -> Result<usize>;

    /// Adds the finished requests to `completions`, which is empty on entry. Does not block.
    fn poll(&mut self, completions: &mut Vec<Completion>) -> Result<()>;

    /// Calls `each` with every piece of a slot's destination, in order.
    fn destination(&mut self, tag: u32, each: &mut dyn FnMut(&mut [u8]));

    /// Runs [`Round::run`]. As a provided method, the timed loop is compiled once for each engine,
    /// so no virtual call adds to the engine's measured cost.
    #[doc(hidden)]
    fn run_round(&mut self, round: &mut Round, count: usize, totals: &mut Totals) -> Result<u64> {
        round.run(self, count, totals)
    }
}

/// Splits `bytes` into about `segments` equal pieces of at most `longest`, and returns their
/// lengths.
pub fn pieces(bytes: usize, segments: usize, longest: usize) -> impl Iterator<Item = usize> {
    let each = bytes.div_ceil(segments).clamp(1, longest);
    (0..bytes)
        .step_by(each)
        .map(move |start| each.min(bytes - start))
}
