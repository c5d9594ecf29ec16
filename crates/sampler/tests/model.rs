//! The map's own source, under a model checker that tries every order of its threads' steps with up to two preemptions.

use loom::sync::Arc;
use loom::thread::spawn;

mod sync {
    use std::mem::MaybeUninit;

    use loom::cell::UnsafeCell;
    pub use loom::sync::atomic::{AtomicU64, AtomicUsize, fence};

    pub struct Cell<T>(UnsafeCell<MaybeUninit<T>>);

    impl<T> Cell<T> {
        pub fn many(count: usize) -> Box<[Self]> {
            (0..count)
                .map(|_| Self(UnsafeCell::new(MaybeUninit::uninit())))
                .collect()
        }

        pub fn with<R>(&self, read: impl FnOnce(*const MaybeUninit<T>) -> R) -> R {
            self.0.with(read)
        }

        pub fn with_mut(&self, write: impl FnOnce(*mut MaybeUninit<T>)) {
            self.0.with_mut(write)
        }
    }
}

#[path = "../src/map.rs"]
mod map;

/// All keys collide.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Key(u8);

impl std::hash::Hash for Key {
    fn hash<H: std::hash::Hasher>(&self, _: &mut H) {}
}

type Map = map::StaticHashMap<Key, u64, 3>;

fn race<T: 'static>(
    before: fn(&Map),
    [first, second]: [fn(&Map) -> T; 2],
    after: fn(&Map, [T; 2]),
) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(2);
    builder.check(move || {
        let map = Arc::new(Map::new());
        before(&map);
        let other = map.clone();
        let thread = spawn(move || second(&other));
        after(&map, [first(&map), thread.join().unwrap()]);
    });
}

#[test]
fn two_increments_of_a_new_key_make_one_entry() {
    race(
        |_| {},
        [
            |map| map.increment(&Key(1), 1),
            |map| map.increment(&Key(1), 2),
        ],
        |map, sums| {
            assert_eq!(
                (map.iter().collect::<Vec<_>>(), map.len(), map.dropped()),
                (vec![(Key(1), 3)], 1, 0)
            );
            assert!(sums.contains(&Ok(3)));
        },
    );
}

#[test]
fn a_slot_that_is_freed_meanwhile_does_not_give_a_key_two() {
    let erase_and_add = |map: &Map| map.insert_or_get(&Key(1), 10 + u64::from(map.erase(&Key(0))));
    race(
        |map| _ = map.insert(&Key(0), 0),
        [erase_and_add, |map| map.insert_or_get(&Key(1), 20)],
        |map, [first, second]| {
            assert_eq!(
                (first, map.iter().collect::<Vec<_>>()),
                (second, vec![(Key(1), second.unwrap())])
            );
        },
    );
}

#[test]
fn a_reader_never_sees_the_key_that_takes_its_slot() {
    let replace = |map: &Map| {
        map.clear();
        assert!(map.is_empty());
        map.insert(&Key(1), 6).unwrap()
    };
    race(
        |map| _ = map.insert(&Key(0), 5),
        [|map| map.find(&Key(0)), replace],
        |map, [found, _]| {
            assert!(matches!(found, None | Some(5)) && map.find(&Key(1)) == Some(6));
        },
    );
}
