//! Checks each request's recorded latency against a fake engine with known delays, which refuses
//! some submits and completes out of order.

use std::ops::ControlFlow;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use taillight_builder::RequestLog;
use taillight_builder::clock::now_ns;
use taillight_offload::results::{Case, Op};
use taillight_offload::{
    Bench, Completion, Engine, Instance, Length, Result, Session, Setup, Status, TickClock,
};
use taillight_recording::{Event, EventSource, Step, ThreadId, TimeRange, Tracks};

const REQUESTS: usize = 60;

/// When a request began and ended, in nanoseconds.
#[derive(Clone, Copy, Default)]
struct Interval {
    began: u64,
    ended: u64,
}

impl Interval {
    fn ns(self) -> u64 {
        self.ended - self.began
    }
}

#[derive(Default)]
struct Delayed {
    /// For each request, from its first submit until the poll that returned it.
    seen: Mutex<Vec<Interval>>,
}

struct DelayedSession<'a> {
    engine: &'a Delayed,
    /// The tag of each request in flight, and when it completes.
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
        Ok(Box::new(DelayedSession {
            engine: self,
            due: Vec::new(),
        }))
    }
}

impl Session for DelayedSession<'_> {
    fn load(&mut self, _: &[u8], _: usize) -> Result<()> {
        Ok(())
    }

    fn submit(&mut self, tags: &[u32]) -> Result<usize> {
        let mut seen = self.engine.seen.lock().unwrap();
        let tag = tags[0];
        let now = now_ns();
        if seen.len() == tag as usize {
            seen.push(Interval {
                began: now,
                ended: 0,
            });
        }
        let takes = now >= seen[tag as usize].began + refused_ns(tag);
        if takes {
            self.due.push((tag, now + delay_ns(tag)));
        }
        Ok(takes.into())
    }

    fn poll(&mut self, completions: &mut Vec<Completion>) -> Result<()> {
        for (tag, _) in self.due.extract_if(.., |(_, due)| *due <= now_ns()) {
            self.engine.seen.lock().unwrap()[tag as usize].ended = now_ns();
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
    let engine = Delayed::default();
    let folder = tempfile::tempdir().unwrap();
    let mut request_log = RequestLog::create(&folder.path().join("out.tl"), None, None).unwrap();
    let bench = Bench {
        corpus: &[0; REQUESTS],
        length: Length::Loops(1),
        rate: None,
        overflows: false,
        fresh_stream: false,
        timeout: Duration::from_secs(60),
        stopwatch: TickClock::calibrate(),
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

    let mut times = [Interval::default(); REQUESTS];
    let mut order = Vec::new();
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
                    } => times[id as usize].began = time,
                    Event::Request {
                        step: Step::End,
                        id,
                        ..
                    } => {
                        times[id as usize].ended = time;
                        order.push(id);
                    }
                    _ => {}
                }
                ControlFlow::Continue(())
            },
        );
    let truth = engine.seen.into_inner().unwrap();
    let mut errors: Vec<_> = times
        .iter()
        .zip(&truth)
        .map(|(recorded, seen)| recorded.ns().abs_diff(seen.ns()))
        .collect();
    errors.sort_unstable();
    // The thread may be preempted between the harness's clock and the engine's.
    assert!(
        errors[REQUESTS * 8 / 10] < 200_000 && !order.is_sorted(),
        "{errors:?}"
    );
    for (tag, recorded) in (0..).zip(times) {
        assert!(recorded.ns() + 100_000 >= delay_ns(tag) + refused_ns(tag));
    }
    // If the thread is preempted in a submit, the refusal may end within that submit.
    let until_taken_ns = row.waiting_ns + row.submitting_ns;
    assert!(
        row.retries >= 12 && until_taken_ns >= 1.39e6 && row.waiting_ns >= 0.7e6,
        "{row:?}"
    );
    assert!(!row.works_in_submit, "{row:?}");
}
