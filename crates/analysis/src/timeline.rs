//! Hand-built timelines for the tests, in which function `n` is symbol `n`.

use proptest::test_runner::{Config, RngSeed};
use taillight_recording::{Event, FunctionId, Layer, TimeRange};

use crate::dataset::catalog::SymbolMap;
use crate::passes::pairing::{Observer, Pairing};

pub const SYMBOLS: usize = 8;
pub const EXIT: Event = Event::Exit;

pub fn enter(function: u32) -> Event {
    Event::Enter {
        function: FunctionId(function),
        stack: 0,
    }
}

pub fn play(observer: &mut impl Observer, events: &[(u64, Event)], window: TimeRange) {
    let (symbols, mut depths) = (SymbolMap((0..SYMBOLS as u32).collect()), [0; SYMBOLS]);
    let mut pairing = Pairing::new(observer, &symbols, &mut depths, window, Layer::Call);
    let _ = events
        .iter()
        .try_for_each(|&(time, event)| pairing.event(time, event));
    pairing.finish();
    assert_eq!(depths, [0; SYMBOLS], "every call is closed");
}

pub fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}
