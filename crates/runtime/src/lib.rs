//! The code that lives in a traced process, and the memory that it shares with the recorder.
//!
//! Internal to Taillight. With `--cfg preload` this crate is the preloaded shared object.
//! Without it, it is the shared layout and that object's bytes.

#![no_std]

pub mod abi;
#[cfg(any(preload, test))]
mod bpf;
#[cfg(preload)]
mod target;

/// The shared object to preload or inject.
#[cfg(not(preload))]
pub static IMAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/runtime.so"));
