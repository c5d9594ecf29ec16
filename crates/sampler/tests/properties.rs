//! The map against the standard library's, and files against what was written to them.

use std::collections::HashMap;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use taillight_sampler::pflw::{Compression, Entry, Flaw, Header, Library, LibraryMap, Profile};
use taillight_sampler::{Full, StaticHashMap};

const CAPACITY: usize = 7;

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 100, ..Config::default() })]

    #[test]
    fn the_map_agrees_with_the_standard_one(steps in vec((0..41_u8, 0..12_u16, -9..9_i32), 0..300)) {
        let map = StaticHashMap::<u16, i32, CAPACITY>::new();
        let mut model = HashMap::new();
        let mut dropped = 0;
        for (step, key, value) in steps {
            let room = if model.len() < CAPACITY || model.contains_key(&key) { Ok(()) } else { Err(Full) };
            dropped += u64::from(step < 30 && room.is_err());
            match step / 10 {
                0 => prop_assert_eq!(map.insert(&key, value), room.map(|()| model.insert(key, value))),
                1 => prop_assert_eq!(map.insert_or_get(&key, value), room.map(|()| *model.entry(key).or_insert(value))),
                2 => prop_assert_eq!(map.increment(&key, value), room.map(|()| *model.entry(key).and_modify(|sum| *sum += value).or_insert(value))),
                3 => prop_assert_eq!(map.erase(&key), model.remove(&key).is_some()),
                _ => {
                    map.clear();
                    model.clear();
                    dropped = 0;
                }
            }
            prop_assert_eq!((map.find(&key), map.len(), map.dropped()), (model.get(&key).copied(), model.len(), dropped));
            prop_assert_eq!(&map.iter().collect::<HashMap<_, _>>(), &model);
        }
    }

    #[test]
    fn files_read_back_whole_and_never_in_part(stacks in vec((0..1_u64 << 40, vec(any::<u64>(), 0..9)), 0..9), kind in 0..3_usize, cut in 1..60_usize) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        let compression = [Compression::None, Compression::Gzip, Compression::Zlib][kind];
        let library = |start| Library { addresses: start..start + 1, path: format!("/é {start}").into() };
        let libraries = stacks.iter().map(|&(start, _)| library(start)).collect();
        let map = LibraryMap { rank: cut as u32, libraries };
        map.write(&path).unwrap();
        prop_assert_eq!(LibraryMap::read(&path).unwrap(), map);
        prop_assert!(matches!(Profile::read(&path).unwrap_err().flaw, Flaw::Magic));

        let profile = Profile { max_depth: 8, entries: stacks.into_iter().map(|(count, frames)| Entry { count, frames }).collect() };
        profile.write(&path, compression).unwrap();
        let header = Header::read(&path).unwrap();
        prop_assert_eq!((header.compression, header.entries, &Profile::read(&path).unwrap()), (compression, profile.entries.len() as u64, &profile));
        let bytes = std::fs::read(&path).unwrap();
        prop_assert!(Profile::decode(&bytes[..bytes.len() - cut]).map_or(true, |read| read == profile));
    }
}
