//! What the map is built from. `tests/model.rs` puts a model checker's versions in their place.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
pub use std::sync::atomic::{AtomicU64, AtomicUsize, fence};

pub struct Cell<T>(UnsafeCell<MaybeUninit<T>>);

impl<T> Cell<T> {
    /// Their pages are not touched until they are used.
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
