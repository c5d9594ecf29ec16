//! The two parts of the live recorder that write events. Each runs on its own thread, so either
//! may be ahead of the other.

/// A part of the recorder that writes events.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Producer {
    /// Reads calls and probes from the target's rings.
    Tracer,
    /// Reads samples and context switches from perf events. An importer also writes as the sampler.
    Sampler,
}
