//! The atomics and cells that `map.rs` is built from. `tests/model.rs` replaces them with a model
//! checker's versions.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
pub use std::sync::atomic::{AtomicU64, AtomicUsize, fence};

/// Storage for one key, which may be uninitialised.
pub struct Cell<T>(UnsafeCell<MaybeUninit<T>>);

impl<T> Cell<T> {
    /// Allocates `count` cells, without touching their pages.
    pub fn many(count: usize) -> Box<[Self]> {
        // SAFETY: a cell need not be initialised.
        unsafe { Box::new_uninit_slice(count).assume_init() }
    }

    pub fn with<R>(&self, read: impl FnOnce(*const MaybeUninit<T>) -> R) -> R {
        read(self.0.get())
    }

    pub fn with_mut(&self, write: impl FnOnce(*mut MaybeUninit<T>)) {
        write(self.0.get())
    }
}
