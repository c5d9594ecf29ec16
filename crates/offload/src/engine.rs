//! What a compression engine must do. All data is raw deflate, and each request stands alone.

use crate::results::{Op, Tally};

use crate::round::Round;
use crate::{Result, Stopwatch};

pub struct Instance {
    pub name: String,
    pub numa_node: Option<u32>,
    pub is_polled: bool,
}

#[derive(Clone)]
pub struct Setup {
    pub op: Op,
    pub level: u32,
    /// Slots are numbered from 0, and a request's tag is its slot.
    pub slots: usize,
    /// The pieces of each buffer list, and the most bytes that one list has.
    pub segments: usize,
    pub largest: usize,
    pub fresh_stream: bool,
    /// CPUs that no calling thread has.
    pub spare_cpus: Vec<usize>,
    pub stopwatch: Stopwatch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// With the bytes produced.
    Done(usize),
    Overflow,
    /// The engine's own check of its output failed.
    Unverified,
    /// With the engine's code.
    Failed(i32),
}

#[derive(Clone, Copy)]
pub struct Completion {
    pub tag: u32,
    pub status: Status,
    /// When the engine finished, by the stopwatch, if it knows.
    pub finished: Option<u64>,
}

pub trait Engine: Sync {
    fn instances(&self) -> Vec<Instance>;

    /// Whether any number of threads may use its one instance.
    fn is_shared(&self) -> bool {
        false
    }

    /// Whether its outputs mean anything.
    fn does_work(&self) -> bool {
        true
    }

    /// Called on the thread that will use the session.
    fn open(&self, instance: usize, setup: &Setup) -> Result<Box<dyn Session + '_>>;
}

pub trait Session {
    /// Gives the next slot its source, and a destination of `room` bytes.
    fn load(&mut self, source: &[u8], room: usize) -> Result<()>;

    /// Returns how many of the first it took. It is full if that is none.
    fn submit(&mut self, tags: &[u32]) -> Result<usize>;

    /// `completions` is empty.
    fn poll(&mut self, completions: &mut Vec<Completion>) -> Result<()>;

    /// Passes on the pieces of a slot's destination.
    fn destination(&mut self, tag: u32, each: &mut dyn FnMut(&mut [u8]));

    /// Each engine gets its own copy of the timed loop, so that no indirect call counts as its cost.
    #[doc(hidden)]
    fn take_round(&mut self, round: &mut Round, count: usize, tally: &mut Tally) -> Result<u64> {
        round.run(self, count, tally)
    }
}

/// The lengths of about `segments` even pieces of `bytes`, none of them longer than `longest`.
pub fn pieces(bytes: usize, segments: usize, longest: usize) -> impl Iterator<Item = usize> {
    let each = bytes.div_ceil(segments).clamp(1, longest);
    (0..bytes)
        .step_by(each)
        .map(move |start| each.min(bytes - start))
}
