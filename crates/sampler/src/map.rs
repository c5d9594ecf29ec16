//! A hash map that a signal handler can use while the code that it interrupted is using it too.
//!
//! The invariant is that a key is live in at most one slot. An insertion writes its key to a free
//! slot, marks the slot as proposed, and scans the probe sequence. If it finds a live copy of the key,
//! it withdraws. If it finds another proposal, it cancels that one, whose owner then starts again.
//! Of two concurrent proposals, at least one sees the other.
//!
//! The option rejected is to wait for a slot that is being written, because the writer may be the
//! very code that the handler interrupted.

use std::hash::{BuildHasher, Hash};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

use rustc_hash::FxBuildHasher;

use super::sync::{AtomicU64, AtomicUsize, Cell, fence};

/// A slot's state word holds its phase in the low three bits, then its count of pins, and in the
/// upper half a tag from its key's hash.
const PHASE: u64 = 7;
/// The phases. An unused slot has never had a key, so it ends a probe sequence. A free slot does
/// not.
const UNUSED: u64 = 0;
const FREE: u64 = 1;
const WRITING: u64 = 2;
const PROPOSED: u64 = 3;
const LIVE: u64 = 4;
const PIN: u64 = 8;
const TAG: u64 = u64::MAX << 32;

/// A value that fits in one atomic word.
pub trait Word: Copy {
    /// Its bits.
    fn to_word(self) -> u64;
    /// The value with these bits.
    fn from_word(word: u64) -> Self;
}

macro_rules! words {
    ($($integer:ty)*) => {$(
        impl Word for $integer {
            fn to_word(self) -> u64 { self as u64 }
            fn from_word(word: u64) -> Self { word as Self }
        }
    )*};
}

words!(u8 u16 u32 u64 usize i8 i16 i32 i64 isize);

/// The map has no free slot. [`StaticHashMap::dropped`] counts these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the map is full")]
pub struct Full;

/// A map of up to `CAPACITY` keys, with open addressing and linear probing.
///
/// Only [`Self::new`] allocates, and nothing blocks. Threads and signal handlers may all use it at
/// once, if the key's `Hash` and `Eq` are safe there. An erased key's slot is free again once no call is using it.
pub struct StaticHashMap<K, V, const CAPACITY: usize> {
    states: Box<[AtomicU64]>,
    values: Box<[AtomicU64]>,
    keys: Box<[Cell<K>]>,
    /// The longest probe sequence that any insertion has needed.
    longest_probe: AtomicUsize,
    len: AtomicUsize,
    dropped: AtomicU64,
    value: PhantomData<V>,
}

// SAFETY: a key is written only by the one caller that has its slot, and read only under a pin.
unsafe impl<K: Send + Sync, V: Send, const CAPACITY: usize> Sync for StaticHashMap<K, V, CAPACITY> {}

/// A reference count on a slot, which keeps the slot from being given another key.
struct Pin<'a> {
    state: &'a AtomicU64,
    slot: usize,
}

impl Pin<'_> {
    /// Changes the slot's phase from `from` to `to`. The error is the phase that the slot is in
    /// instead.
    fn change_phase(&self, from: u64, to: u64) -> Result<(), u64> {
        let turned = |state| (state & PHASE == from).then_some(state & !PHASE | to);
        self.state
            .fetch_update(AcqRel, Acquire, turned)
            .map(drop)
            .map_err(|state| state & PHASE)
    }
}

impl Drop for Pin<'_> {
    fn drop(&mut self) {
        self.state.fetch_sub(PIN, Release);
    }
}

impl<K: Copy + Eq + Hash, V: Word, const CAPACITY: usize> StaticHashMap<K, V, CAPACITY> {
    /// An empty map, with all its memory.
    pub fn new() -> Self {
        let words = || (0..CAPACITY).map(|_| AtomicU64::new(0)).collect();
        Self {
            states: words(),
            values: words(),
            keys: Cell::many(CAPACITY),
            longest_probe: AtomicUsize::new(0),
            len: AtomicUsize::new(0),
            dropped: AtomicU64::new(0),
            value: PhantomData,
        }
    }

    /// Every slot, starting with the home slot of `hash`.
    fn probes(hash: u64) -> impl Iterator<Item = usize> {
        let home = (((hash & !TAG) * CAPACITY as u64) >> 32) as usize;
        (home..CAPACITY).chain(0..home)
    }

    /// Pins a slot if `accepts` accepts its state. `seen` is the state that was last read.
    fn pin(&self, slot: usize, mut seen: u64, accepts: impl Fn(u64) -> bool) -> Option<Pin<'_>> {
        let state = &self.states[slot];
        while accepts(seen) {
            match state.compare_exchange(seen, seen + PIN, Acquire, Acquire) {
                Ok(_) => return Some(Pin { state, slot }),
                Err(now) => seen = now,
            }
        }
        None
    }

    fn with_key<R>(&self, pin: &Pin, read: impl FnOnce(&K) -> R) -> R {
        // SAFETY: the key was written before the slot could be pinned, and stays while it is.
        self.keys[pin.slot].with(|key| read(unsafe { (*key).assume_init_ref() }))
    }

    /// The slots that hold `key` in phase `least` or a later one.
    fn copies(&self, key: &K, hash: u64, least: u64) -> impl Iterator<Item = Pin<'_>> {
        let states = Self::probes(hash)
            .take(self.longest_probe.load(Acquire))
            .map(|slot| (slot, self.states[slot].load(Acquire)));
        let accepts = move |state| state & TAG == hash & TAG && state & PHASE >= least;
        let pins = states
            .take_while(|&(_, state)| state != UNUSED)
            .filter_map(move |(slot, seen)| self.pin(slot, seen, accepts));
        pins.filter(move |pin| self.with_key(pin, |other| other == key))
    }

    fn live(&self, key: &K) -> Option<Pin<'_>> {
        self.copies(key, FxBuildHasher.hash_one(key), LIVE).next()
    }

    /// Claims an unpinned slot that has no key, fills it, and marks it as proposed. `None` if the
    /// map is full.
    fn propose(&self, key: &K, hash: u64, value: V) -> Option<Pin<'_>> {
        let claimed = |state| (state & !TAG <= FREE).then_some(hash & TAG | PIN | WRITING);
        let (distance, slot) = Self::probes(hash).enumerate().find(|&(_, slot)| {
            self.states[slot]
                .fetch_update(AcqRel, Acquire, claimed)
                .is_ok()
        })?;
        // SAFETY: nobody else had a pin, or can get one in this phase.
        self.keys[slot].with_mut(|cell| unsafe { cell.write(MaybeUninit::new(*key)) });
        self.values[slot].store(value.to_word(), Relaxed);
        self.longest_probe.fetch_max(distance + 1, AcqRel);
        self.states[slot].store(hash & TAG | PIN | PROPOSED, Release);
        fence(SeqCst);
        Some(Pin {
            state: &self.states[slot],
            slot,
        })
    }

    /// The key's slot, or `None` once the key has been added with `value`.
    fn entry(&self, key: &K, value: V) -> Result<Option<Pin<'_>>, Full> {
        let hash = FxBuildHasher.hash_one(key);
        loop {
            if let Some(pin) = self.copies(key, hash, LIVE).next() {
                return Ok(Some(pin));
            }
            let Some(own) = self.propose(key, hash, value) else {
                self.dropped.fetch_add(1, Relaxed);
                return Err(Full);
            };
            let winner = self.copies(key, hash, PROPOSED).find(|other| {
                other.slot != own.slot && other.change_phase(PROPOSED, FREE) == Err(LIVE)
            });
            if winner.is_some() {
                let _ = own.change_phase(PROPOSED, FREE);
                return Ok(winner);
            } else if own.change_phase(PROPOSED, LIVE).is_ok() {
                self.len.fetch_add(1, Relaxed);
                return Ok(None);
            }
        }
    }

    fn value(&self, pin: &Pin) -> V {
        V::from_word(self.values[pin.slot].load(Acquire))
    }

    /// The key's value.
    pub fn find(&self, key: &K) -> Option<V> {
        self.live(key).map(|pin| self.value(&pin))
    }

    /// Sets the key's value, and returns the one that it had.
    pub fn insert(&self, key: &K, value: V) -> Result<Option<V>, Full> {
        Ok(self
            .entry(key, value)?
            .map(|pin| V::from_word(self.values[pin.slot].swap(value.to_word(), AcqRel))))
    }

    /// The key's value, which is `value` if it had none.
    pub fn insert_or_get(&self, key: &K, value: V) -> Result<V, Full> {
        Ok(self
            .entry(key, value)?
            .map_or(value, |pin| self.value(&pin)))
    }

    /// Adds to the key's value, which starts from 0 and wraps around, and returns the sum.
    pub fn increment(&self, key: &K, by: V) -> Result<V, Full> {
        let before = self.entry(key, by)?.map_or(0, |pin| {
            self.values[pin.slot].fetch_add(by.to_word(), AcqRel)
        });
        Ok(V::from_word(before.wrapping_add(by.to_word())))
    }

    fn remove(&self, pin: Pin) -> bool {
        let was_live = pin.change_phase(LIVE, FREE).is_ok();
        if was_live {
            self.len.fetch_sub(1, Relaxed);
        }
        was_live
    }

    /// Removes the key, and returns whether it was there.
    pub fn erase(&self, key: &K) -> bool {
        self.live(key).is_some_and(|pin| self.remove(pin))
    }

    fn all(&self) -> impl Iterator<Item = Pin<'_>> {
        (0..CAPACITY).filter_map(|slot| {
            self.pin(slot, self.states[slot].load(Acquire), |state| {
                state & PHASE == LIVE
            })
        })
    }

    /// Removes every key, one at a time, and sets the count of drops to 0.
    pub fn clear(&self) {
        for pin in self.all() {
            self.remove(pin);
        }
        self.dropped.store(0, Relaxed);
    }

    /// Each key with its value. Those that are added or removed meanwhile may or may not be among them.
    pub fn iter(&self) -> impl Iterator<Item = (K, V)> {
        self.all()
            .map(|pin| (self.with_key(&pin, |key| *key), self.value(&pin)))
    }

    /// The number of keys.
    pub fn len(&self) -> usize {
        // A removal may be counted before its insertion is.
        self.len.load(Relaxed).cast_signed().max(0).cast_unsigned()
    }

    /// Whether it has no key.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many calls have found it [`Full`].
    pub fn dropped(&self) -> u64 {
        self.dropped.load(Relaxed)
    }
}

impl<K: Copy + Eq + Hash, V: Word, const CAPACITY: usize> Default
    for StaticHashMap<K, V, CAPACITY>
{
    fn default() -> Self {
        Self::new()
    }
}
