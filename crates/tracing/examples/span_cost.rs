//! Prints the nanoseconds that a span takes through a layer that does nothing, and through Taillight's.
//! The two take turns, and each figure is the median of its turns.

use std::time::{Duration, Instant};

use tracing::{Dispatch, dispatcher, info_span};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, Registry};

const TURNS: usize = 201;
const SPANS: u32 = 10_000;

struct Nothing;

impl Layer<Registry> for Nothing {}

/// A span is created, entered, exited and closed.
fn span_ns(dispatch: &Dispatch) -> f64 {
    dispatcher::with_default(dispatch, || {
        let began = Instant::now();
        for _ in 0..SPANS {
            let _entered = info_span!("work").entered();
        }
        began.elapsed().as_secs_f64() * 1e9 / f64::from(SPANS)
    })
}

fn main() {
    let dispatches = [
        Dispatch::new(tracing_subscriber::registry().with(Nothing)),
        Dispatch::new(tracing_subscriber::registry().with(taillight_tracing::layer())),
    ];
    let mut figures = [Vec::new(), Vec::new()];
    for _ in 0..TURNS {
        for (dispatch, figures) in dispatches.iter().zip(&mut figures) {
            figures.push(span_ns(dispatch));
        }
        // A recorder on the same CPU gets its turn.
        std::thread::sleep(Duration::from_millis(1));
    }
    for mut figures in figures {
        figures.sort_by(f64::total_cmp);
        println!("{:.1}", figures[TURNS / 2]);
    }
}
