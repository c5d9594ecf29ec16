//! `spans tracy|fastrace COUNT`: prints the nanoseconds that each span took.

use std::time::Instant;

use fastrace::collector::{Config, Reporter, SpanRecord};
use fastrace::prelude::{LocalSpan, Span, SpanContext};

/// fastrace keeps at most 10,240 local spans under one root.
const BATCH: u32 = 1000;

struct Discard;

impl Reporter for Discard {
    fn report(&mut self, _: Vec<SpanRecord>) {}
}

fn tracy() {
    (0..BATCH).for_each(|_| drop(tracy_client::span!("span")));
}

fn fastrace() {
    let root = Span::root("root", SpanContext::random());
    let _parent = root.set_local_parent();
    (0..BATCH).for_each(|_| drop(LocalSpan::enter_with_local_parent("span")));
}

fn main() {
    let words: Vec<_> = std::env::args().collect();
    let count: u32 = words[2].parse().expect("a count");
    let _client = tracy_client::Client::start();
    fastrace::set_reporter(Discard, Config::default());
    let batch = if words[1] == "tracy" { tracy } else { fastrace };
    batch();
    let began = Instant::now();
    (0..count / BATCH).for_each(|_| batch());
    println!("{}", began.elapsed().as_secs_f64() * 1e9 / f64::from(count));
}
