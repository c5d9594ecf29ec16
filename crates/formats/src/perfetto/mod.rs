//! Perfetto's protobuf traces.

mod schema;

use std::io::{self, Write};
use std::ops::ControlFlow;

use rustc_hash::FxHashMap;
use taillight_analysis::counters::{Unit, counters};
use taillight_analysis::events::{Row, events};
use taillight_analysis::{Dataset, Trust, requests};
use taillight_recording::Layer;

use self::schema::{
    Argument, BEGIN, COUNTER, END, Event, INSTANT, Interned, Name, Packet, Process, Thread, Track,
};

/// With more of one name in flight, the rest are left out.
const MOST_LANES: usize = 256;

struct Trace<'a> {
    out: &'a mut dyn Write,
    buffer: Vec<u8>,
    result: io::Result<()>,
    names: FxHashMap<String, u64>,
    /// By the parent, the id of the name, and a number. Each has its id and its open slices.
    tracks: FxHashMap<(u64, u64, u64), (u64, usize)>,
}

type Key = (u64, u64, u64);

impl Trace<'_> {
    fn packet(&mut self, packet: Packet) {
        self.buffer.clear();
        prost::encoding::message::encode(
            1,
            &Packet {
                sequence: 1,
                ..packet
            },
            &mut self.buffer,
        );
        if self.result.is_ok() {
            self.result = self.out.write_all(&self.buffer);
        }
    }

    fn name(&mut self, text: &str) -> u64 {
        self.names.get(text).copied().unwrap_or_else(|| {
            let id = self.names.len() as u64 + 1;
            self.names.insert(text.into(), id);
            let flags = schema::NEEDS_STATE | if id == 1 { schema::STATE_CLEARED } else { 0 };
            self.packet(Packet {
                interned: Some(Interned {
                    names: vec![Name {
                        id,
                        text: text.into(),
                    }],
                }),
                flags,
                ..Packet::default()
            });
            id
        })
    }

    fn track(&mut self, key: Key, describe: impl FnOnce() -> Track) -> Key {
        if !self.tracks.contains_key(&key) {
            let id = self.tracks.len() as u64 + 1;
            self.tracks.insert(key, (id, 0));
            self.packet(Packet {
                track: Some(Track {
                    id,
                    parent: key.0,
                    ..describe()
                }),
                ..Packet::default()
            });
        }
        key
    }

    fn process(&mut self, pid: u32, name: &str) -> Key {
        self.track((0, 0, pid.into()), || Track {
            process: Some(Process {
                pid,
                name: name.into(),
            }),
            ..Track::default()
        })
    }

    fn thread(&mut self, pid: u32, tid: u32, name: &str) -> Key {
        let process = self.process(pid, name);
        self.track((self.tracks[&process].0, 0, tid.into()), || Track {
            thread: Some(Thread {
                pid,
                tid,
                name: name.into(),
            }),
            ..Track::default()
        })
    }

    /// Number 0 is a counter.
    fn child(&mut self, parent: Key, name: &str, number: u64) -> Key {
        let key = (self.tracks[&parent].0, self.name(name), number);
        self.track(key, || Track {
            name: name.into(),
            counter: (number == 0).then_some(()),
            ..Track::default()
        })
    }

    fn emit(&mut self, key: Key, time: u64, name: &str, event: Event) {
        let name = if matches!(event.kind, BEGIN | INSTANT) {
            self.name(name)
        } else {
            0
        };
        let (track, open) = self.tracks.get_mut(&key).expect("it was described");
        match event.kind {
            END if *open == 0 => return,
            END => *open -= 1,
            BEGIN => *open += 1,
            _ => {}
        }
        let event = Some(Event {
            name,
            track: *track,
            ..event
        });

        self.packet(Packet {
            timestamp: Some(time),
            event,
            flags: schema::NEEDS_STATE,
            ..Packet::default()
        });
    }

    fn mark(&mut self, key: Key, time: u64, kind: i32, name: &str) {
        self.emit(
            key,
            time,
            name,
            Event {
                kind,
                ..Event::default()
            },
        );
    }

    fn count(&mut self, key: Key, time: u64, value: f64) {
        self.emit(
            key,
            time,
            "",
            Event {
                kind: COUNTER,
                value: Some(value),
                ..Event::default()
            },
        );
    }

    fn end_all(&mut self, key: Key, time: u64) {
        (0..self.tracks[&key].1).for_each(|_| self.mark(key, time, END, ""));
    }

    fn event(&mut self, row: &Row) {
        let (thread, time, name) = (
            self.thread(row.pid, row.tid, row.thread),
            row.time_ns,
            row.name.unwrap_or(row.event),
        );
        let track = match row.layer {
            Layer::Call => thread,
            layer => self.child(
                thread,
                if layer == Layer::Span {
                    "spans"
                } else {
                    "probed"
                },
                1,
            ),
        };
        match row.event {
            "enter" | "span_begin" | "open" => self.mark(track, time, BEGIN, name),
            "exit" | "span_end" | "exit_inferred" | "exit_unseen" | "unfinished" => {
                self.mark(track, time, END, "")
            }
            "running" | "preempted" | "blocked" | "ended" | "unknown" => {
                let states = self.child(thread, "state", 1);
                self.mark(states, time, END, "");
                if !matches!(row.event, "ended" | "unknown") {
                    self.mark(states, time, BEGIN, row.event);
                }
            }
            "counter" => {
                let process = self.process(row.pid, row.thread);
                let counter = self.child(process, name, 0);
                self.count(counter, time, row.value.unwrap_or(0) as f64);
            }
            "sample" | "tracepoint" | "trigger" | "lost" | "damaged" | "not_saved" => {
                if matches!(row.event, "damaged" | "not_saved") {
                    self.end_all(thread, time);
                }
                let marks = self.child(thread, row.event, 1);
                let arguments = Vec::from_iter(row.fields.map(|text| Argument {
                    name: "fields".into(),
                    value: text.into(),
                }));
                self.emit(
                    marks,
                    time,
                    name,
                    Event {
                        kind: INSTANT,
                        arguments,
                        ..Event::default()
                    },
                );
            }
            _ => {}
        }
    }
}

/// It stops at about `most_events`, and then says where in the warnings.
pub fn export(dataset: &Dataset, most_events: u64, out: &mut dyn Write) -> io::Result<Trust> {
    let mut trace = Trace {
        out,
        buffer: Vec::new(),
        result: Ok(()),
        names: FxHashMap::default(),
        tracks: FxHashMap::default(),
    };
    trace.name("taillight");
    let (mut last, mut left, mut crowded) = (0, most_events, 0);
    let mut trust = events(dataset, |row| {
        trace.event(row);
        (last, left) = (last.max(row.time_ns), left.saturating_sub(1));
        if left > 0 && trace.result.is_ok() {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    });
    trace
        .tracks
        .keys()
        .copied()
        .collect::<Vec<_>>()
        .into_iter()
        .for_each(|key| trace.end_all(key, last));
    let until = if left == 0 { last } else { u64::MAX };

    // When each lane of each process and name is free.
    let mut lanes: FxHashMap<Key, Vec<u64>> = FxHashMap::default();
    requests::each(dataset, |request| {
        let process = trace.process(request.pid, request.name);
        let free = lanes
            .entry((process.2, trace.name(request.name), 0))
            .or_default();
        let lane = free
            .iter()
            .position(|&time| time <= request.began_ns)
            .unwrap_or(free.len());
        crowded += u64::from(lane == MOST_LANES);
        if lane < MOST_LANES && request.ended_ns <= until {
            free.resize(free.len().max(lane + 1), 0);
            free[lane] = request.ended_ns;
            let track = trace.child(process, request.name, lane as u64 + 1);
            let arguments = vec![Argument {
                name: "id".into(),
                value: request.id.to_string(),
            }];
            trace.emit(
                track,
                request.began_ns,
                request.name,
                Event {
                    kind: BEGIN,
                    arguments,
                    ..Event::default()
                },
            );
            for stage in request.stages().filter(|_| request.has_stages()) {
                trace.mark(track, stage.from_ns, BEGIN, stage.name);
                trace.mark(track, stage.to_ns, END, "");
            }
            trace.mark(track, request.ended_ns, END, "");
        }
    });
    for row in counters(dataset, true)
        .rows
        .iter()
        .filter(|row| row.unit != Unit::Value && row.total > Some(0.0))
    {
        let Some(thread) = row
            .thread
            .as_ref()
            .map(|it| trace.thread(it.pid, it.tid, &it.thread))
        else {
            continue;
        };
        let track = trace.child(thread, &row.name, 0);
        let times = (0..)
            .map(|index| row.from_ns + index * row.interval_ns)
            .take_while(|&time| time <= until);
        times
            .zip(&row.values)
            .for_each(|(time, value)| trace.count(track, time, value.unwrap_or(0.0)));
    }
    let cut = format!(
        "all after {:.6}s was left out, to stay within {most_events} events. Use --from and --to, or --max-events",
        last as f64 / 1e9
    );
    trust.warnings.extend((left == 0).then_some(cut));
    trust.warnings.extend((crowded > 0).then(|| {
        format!("{crowded} requests were left out, because over {MOST_LANES} were in flight")
    }));
    trace.result.map(|()| trust)
}
