//! Locks the mutexes that the recorder's threads share.

use std::sync::{Mutex, MutexGuard};

/// Locks `mutex`. If another thread panicked while holding the lock, this thread panics too.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no panic holds the lock")
}
