//! `spans tracy|fastrace COUNT`: prints the nanoseconds that each span took.
//!
//! Start it on CPU 1. The libraries' own threads stay there, and the spans are made on CPU 0.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use fastrace::collector::{Config, Reporter, SpanRecord};
use fastrace::prelude::{LocalSpan, Span, SpanContext};
use rustix::thread::{CpuSet, sched_setaffinity};

/// fastrace keeps at most 10,240 local spans under one root.
const BATCH: u32 = 1000;

struct Discard;

impl Reporter for Discard {
    fn report(&mut self, _: Vec<SpanRecord>) {}
}

/// Connects to this process's Tracy client as its server would. `None` if it has another protocol version.
fn greet_tracy(version: u32) -> Option<TcpStream> {
    const WELCOME: u8 = 1;
    let port = std::env::var("TRACY_PORT").expect("TRACY_PORT is set");
    let mut stream = TcpStream::connect(format!("127.0.0.1:{port}")).ok()?;
    let greeting = [&b"TracyPrf"[..], &version.to_le_bytes()].concat();
    stream.write_all(&greeting).ok()?;
    let mut answer = [0];
    stream.read_exact(&mut answer).ok()?;
    (answer == [WELCOME]).then_some(stream)
}

/// Takes Tracy's data and throws it away, which is the least that a server can do.
fn drain_tracy() {
    std::thread::sleep(Duration::from_millis(300));
    let mut stream = (70..100).find_map(greet_tracy).expect("Tracy listens");
    std::thread::spawn(move || io::copy(&mut stream, &mut io::sink()));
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
    let batch = if words[1] == "tracy" {
        drain_tracy();
        tracy
    } else {
        fastrace::set_reporter(Discard, Config::default());
        fastrace
    };
    let mut first_cpu = CpuSet::new();
    first_cpu.set(0);
    sched_setaffinity(None, &first_cpu).expect("CPU 0 is there");
    // The first round leaves the libraries with memory to use again.
    (0..count / BATCH).for_each(|_| batch());
    std::thread::sleep(Duration::from_millis(100));
    let began = Instant::now();
    (0..count / BATCH).for_each(|_| batch());
    println!("{}", began.elapsed().as_secs_f64() * 1e9 / f64::from(count));
    // SAFETY: nothing is left to do. Tracy's destructor would wait for its server's queries.
    unsafe { libc::_exit(0) }
}
