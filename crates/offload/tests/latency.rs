//! An engine with known delays, which refuses some submits and completes out of order.

use std::ops::ControlFlow;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use taillight_builder::RequestLog;
use taillight_builder::clock::now_ns;
use taillight_offload::results::{Case, Op};
use taillight_offload::{
    Bench, Completion, Engine, Instance, Length, Result, Session, Setup, Status, Stopwatch,
};
use taillight_recording::{Event, EventSource, Step, ThreadId, TimeRange, Tracks};

const REQUESTS: usize = 60;

/// For each request, when the engine first saw it and when it gave it back.
#[derive(Default)]
struct Delayed(Mutex<Vec<(u64, u64)>>);

struct Open<'a> {
    engine: &'a Delayed,
    due: Vec<(u32, u64)>,
}

fn delay_ns(tag: u32) -> u64 {
    u64::from(tag * 37 % 20) * 1_000_000
}

/// Every fifth request is refused for this long.
fn refused_ns(tag: u32) -> u64 {
    if tag.is_multiple_of(5) { 7_000_000 } else { 0 }
}

impl Engine for Delayed {
    fn instances(&self) -> Vec<Instance> {
        vec![Instance {
            name: "delayed".into(),
            numa_node: None,
            is_polled: true,
        }]
    }

    fn does_work(&self) -> bool {
        false
    }

    fn open(&self, _: usize, _: &Setup) -> Result<Box<dyn Session + '_>> {
        Ok(Box::new(Open {
            engine: self,
            due: Vec::new(),
        }))
    }
}

impl Session for Open<'_> {
    fn load(&mut self, _: &[u8], _: usize) -> Result<()> {
        Ok(())
    }

    fn submit(&mut self, tags: &[u32]) -> Result<usize> {
        let (mut seen, tag, now) = (self.engine.0.lock().unwrap(), tags[0], now_ns());
        if seen.len() == tag as usize {
            seen.push((now, 0));
        }
        let takes = now >= seen[tag as usize].0 + refused_ns(tag);
        self.due.extend(takes.then_some((tag, now + delay_ns(tag))));
        Ok(takes.into())
    }

    fn poll(&mut self, completions: &mut Vec<Completion>) -> Result<()> {
        for (tag, _) in self.due.extract_if(.., |it| it.1 <= now_ns()) {
            self.engine.0.lock().unwrap()[tag as usize].1 = now_ns();
            completions.push(Completion {
                tag,
                status: Status::Done(0),
                finished: None,
            });
        }
        Ok(())
    }

    fn destination(&mut self, _: u32, _: &mut dyn FnMut(&mut [u8])) {
        unreachable!("it does no work")
    }
}

#[test]
fn each_request_gets_its_own_latency_with_its_retries() {
    let (engine, folder) = (Delayed::default(), tempfile::tempdir().unwrap());
    let mut request_log = RequestLog::create(&folder.path().join("out.tl"), None, None).unwrap();
    let bench = Bench {
        corpus: &[0; REQUESTS],
        length: Length::Loops(1),
        rate: None,
        overflows: false,
        fresh_stream: false,
        timeout: Duration::from_secs(60),
        stopwatch: Stopwatch::calibrate(),
        stop: &AtomicBool::new(false),
    };
    let case = Case {
        engine: "delayed".into(),
        op: Op::Compress,
        size: 1,
        depth: 8,
        batch: 1,
        level: 1,
        segments: 1,
        threads: 1,
    };
    let row = bench
        .row(&engine, &case, Some((&mut request_log, "request".into())))
        .unwrap();
    request_log.finish().unwrap();

    let (mut times, mut order) = ([(0, 0); REQUESTS], Vec::new());
    EventSource::open(&folder.path().join("out.tl"))
        .unwrap()
        .read(
            &[ThreadId(1)],
            Tracks::Calls,
            TimeRange::ALL,
            |_, time, event| {
                match event {
                    Event::Request {
                        step: Step::Begin,
                        id,
                        ..
                    } => times[id as usize].0 = time,
                    Event::Request {
                        step: Step::End,
                        id,
                        ..
                    } => {
                        times[id as usize].1 = time;
                        order.push(id);
                    }
                    _ => {}
                }
                ControlFlow::Continue(())
            },
        );
    let truth = engine.0.into_inner().unwrap();
    let mut errors: Vec<_> = times
        .iter()
        .zip(&truth)
        .map(|(ours, true_times)| (ours.1 - ours.0).abs_diff(true_times.1 - true_times.0))
        .collect();
    errors.sort_unstable();
    // The thread may be preempted between the harness's clock and the engine's.
    assert!(
        errors[REQUESTS * 8 / 10] < 200_000 && !order.is_sorted(),
        "{errors:?}"
    );
    assert!((0..).zip(times).all(|(tag, (began, ended))| ended - began + 100_000 >= delay_ns(tag) + refused_ns(tag)));
    assert!(
        row.retries >= 12 && row.waiting_ns >= 1.39e6 && !row.works_in_submit,
        "{row:?}"
    );
}
