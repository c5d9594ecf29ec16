//! A sampler to embed in a program. It counts each thread's call stacks in a signal handler, and
//! writes them as PerFlow's `.pflw` files, which every Taillight command reads. It needs no recorder.
//!
//! ```
//! use taillight_sampler::{Config, Sampler};
//!
//! # let folder = tempfile::tempdir()?;
//! let mut config = Config::default();
//! config.folder = folder.path().into();
//! let mut sampler = Sampler::new(config)?;
//! sampler.start()?;
//! while sampler.samples() < 3 {}
//! sampler.stop()?;
//! assert!(sampler.stacks().all(|(stack, count)| stack.depth() > 0 && count > 0));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![deny(missing_docs)]

mod c;
mod code;
mod config;
mod handler;
#[doc(hidden)]
pub mod launcher;
mod map;
mod memory;
pub mod pflw;
mod preload;
mod sampler;
mod stack;
mod sync;
mod threads;

pub use config::{Config, Rate};
pub use map::{Full, StaticHashMap, Word};
pub use sampler::{Error, Sampler, Status};
pub use stack::CallStack;
