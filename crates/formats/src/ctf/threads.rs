//! Sorts a trace's events by thread, and pairs entries with exits.

use rustc_hash::FxHashMap;
use taillight_builder::ImportWriter;
use taillight_recording::{
    Ending, Event, FunctionId, HookCost, MAX_DEPTH, NameKind, Role, Sampler, SamplerId, Ticks,
    Track,
};

use super::metadata::{Class, Meaning};
use super::process::Process;
use super::stream::Stream;

/// A thread that is silent for this long may have been on any CPU meanwhile.
const MIGRATION_NS: u64 = 1_000_000;
/// Counters also become a sample this often, for the view over time.
const COUNTER_NS: u64 = 100_000;
const MOST_TEXTS: usize = 100_000;
const LONGEST_TEXT: usize = 512;

/// The event's pid and tid. Without a tid, its CPU has to do.
#[inline(always)]
pub fn who(stream: &Stream) -> (u32, u32) {
    let [pid, tid, _] = stream
        .channel
        .who
        .map(|slot| slot.map(|slot| stream.at.values[slot] as u32));
    (
        pid.unwrap_or_else(|| stream.metadata.env.number("vpid").unwrap_or(0) as u32),
        tid.unwrap_or(stream.cpu + 1),
    )
}

struct Thread {
    who: (u32, u32),
    process: usize,
    name: Vec<u8>,
    track: Track,
    open: Vec<FunctionId>,
    has_calls: bool,
    /// The stream and time of its last event.
    last: (usize, u64),
    /// Each counter's value and time when it was last sampled.
    counted: FxHashMap<SamplerId, (u64, u64)>,
}

pub struct Threads {
    writer: ImportWriter,
    cost: HookCost,
    processes: Vec<(u32, Process)>,
    threads: Vec<Thread>,
    by_id: FxHashMap<(u32, u32), usize>,
    counters: Vec<String>,
    texts: FxHashMap<String, FunctionId>,
}

impl Thread {
    fn close_to(&mut self, depth: usize, time: u64, ending: Ending) {
        self.open
            .drain(depth..)
            .for_each(|_| self.track.push(Ticks(time), Event::Close(ending)));
    }

    fn lose(&mut self, events: u64, time: u64) {
        self.close_to(0, self.last.1, Ending::Unseen);
        self.track.push(Ticks(time), Event::Lost { events });
    }
}

impl Threads {
    pub fn new(cost: HookCost, writer: ImportWriter, processes: FxHashMap<u32, Process>) -> Self {
        let (threads, by_id, counters, texts) = Default::default();
        Self {
            writer,
            cost,
            processes: processes.into_iter().collect(),
            threads,
            by_id,
            counters,
            texts,
        }
    }

    #[cold]
    fn add(&mut self, who: (u32, u32), stream: &Stream, index: usize) -> usize {
        if stream.channel.who[1].is_none() {
            self.writer.warn(true, "the trace does not say which thread made each call, so each CPU stands for one. Use `lttng add-context -u -t vpid -t vtid -t procname`".into());
        }
        let process = self
            .processes
            .iter()
            .rposition(|it| it.0 == who.0)
            .unwrap_or_else(|| {
                self.processes.push((who.0, Process::default()));
                self.processes.len() - 1
            });
        let mut track = self.writer.calls_of(who.0, who.1, stream.time);
        track.push(Ticks(stream.time), Event::Cost(self.cost));
        self.writer.cover(stream.time);
        let (name, open, has_calls, counted) = Default::default();
        self.threads.push(Thread {
            who,
            process,
            name,
            track,
            open,
            has_calls,
            last: (index, stream.time),
            counted,
        });
        *self.by_id.entry(who).or_insert(self.threads.len() - 1)
    }

    #[inline(always)]
    pub fn take(&mut self, streams: &mut [Stream], index: usize, class: &Class) {
        let (who, time) = (who(&streams[index]), streams[index].time);
        let number = self
            .by_id
            .get(&who)
            .copied()
            .unwrap_or_else(|| self.add(who, &streams[index], index));
        let thread = &mut self.threads[number];
        let (before, since) = thread.last;
        let is_blind = |stream: &Stream| stream.blind_until > since;
        if is_blind(&streams[index])
            || is_blind(&streams[before])
            || (time.saturating_sub(since) > MIGRATION_NS && streams.iter().any(is_blind))
        {
            thread.lose(std::mem::take(&mut streams[index].lost), time);
        }
        thread.last = (index, time);
        let (stream, process) = (&streams[index], &mut self.processes[thread.process].1);
        if let Some(slot) =
            stream.channel.who[2].filter(|&slot| stream.at.bytes(slot) != thread.name)
        {
            thread.name = stream.at.bytes(slot).into();
            self.writer.rename(who.0, who.1, stream.at.text(slot), time);
        }
        match class.meaning {
            Meaning::Enter(slot) => {
                if !std::mem::replace(&mut thread.has_calls, true) {
                    self.writer.note_calls(who.0);
                }
                if thread.open.len() == MAX_DEPTH - 1 {
                    thread.close_to(0, time, Ending::Unseen);
                }
                let function = process.function(stream.at.values[slot], &self.writer);
                thread.open.push(function);
                thread
                    .track
                    .push(Ticks(time), Event::Enter { function, stack: 0 });
                self.count(number, stream);
            }
            Meaning::Exit(slot) => {
                let function =
                    slot.map(|slot| process.function(stream.at.values[slot], &self.writer));
                match thread
                    .open
                    .iter()
                    .rposition(|&open| function.is_none_or(|it| it == open))
                {
                    Some(depth) => {
                        thread.close_to(depth + 1, time, Ending::Inferred);
                        self.count(number, stream);
                        self.threads[number].open.pop();
                        self.threads[number].track.push(Ticks(time), Event::Exit);
                    }
                    None => {
                        let unknown = || self.writer.label(NameKind::Function, "[unknown]".into());
                        thread.track.push(
                            Ticks(time),
                            Event::Stray(function.or_else(unknown).unwrap_or_default()),
                        );
                    }
                }
            }
            _ => {
                process.take(class, &stream.at);
                self.tracepoint(number, stream, class);
            }
        }
        let thread = &mut self.threads[number];
        if thread.track.is_full() {
            self.writer
                .write(&mut thread.track, thread.open.iter().copied());
        }
    }

    #[inline(always)]
    fn count(&mut self, number: usize, stream: &Stream) {
        stream.channel.counters.iter().for_each(|(name, slot)| {
            self.count_one(number, name, stream.at.values[*slot], stream.time)
        });
    }

    fn count_one(&mut self, number: usize, name: &str, value: u64, time: u64) {
        let sampler = SamplerId(
            self.counters
                .iter()
                .position(|known| known == name)
                .unwrap_or_else(|| {
                    let (id, is_clock) = (
                        SamplerId(self.counters.len() as u32),
                        name.ends_with("-clock"),
                    );
                    self.writer.define_sampler(Sampler {
                        id,
                        event: name.into(),
                        role: Role::Counter,
                        is_clock,
                        ..Sampler::default()
                    });
                    self.writer.run.settings.keep = vec!["*".into()];
                    self.counters.push(name.into());
                    self.counters.len() - 1
                }) as u32,
        );
        let thread = &mut self.threads[number];
        thread
            .track
            .push(Ticks(time), Event::Count { sampler, value });
        let last = thread.counted.entry(sampler).or_insert((value, time));
        if time >= last.1 + COUNTER_NS {
            let weight = value.saturating_sub(std::mem::replace(last, (value, time)).0);
            let stack = self.writer.stack_of_functions(thread.open.last().copied());
            self.writer.push(
                thread.who.0,
                thread.who.1,
                time,
                Event::Sample {
                    sampler,
                    stack,
                    weight,
                },
            );
        }
    }

    fn tracepoint(&mut self, number: usize, stream: &Stream, class: &Class) {
        let name = self
            .writer
            .label(NameKind::Tracepoint, class.name.clone())
            .unwrap_or_default();
        let text: String = stream
            .at
            .describe(&class.layout.fields[class.payload..])
            .chars()
            .take(LONGEST_TEXT)
            .collect();
        let fields = match self.texts.get(&text) {
            Some(&fields) => fields,
            None if text.is_empty() => name,
            None if self.texts.len() == MOST_TEXTS => {
                self.writer.warn(
                    false,
                    format!("tracepoints have their fields only up to {MOST_TEXTS} distinct texts"),
                );
                name
            }
            None => *self
                .texts
                .entry(text.clone())
                .or_insert(self.writer.label(NameKind::Fields, text).unwrap_or(name)),
        };
        self.threads[number]
            .track
            .push(Ticks(stream.time), Event::Tracepoint { name, fields });
    }

    /// `lost` events were discarded after all that any thread saw.
    pub fn finish(mut self, mut lost: u64) -> ImportWriter {
        self.threads
            .sort_by_key(|thread| std::cmp::Reverse(thread.last.1));
        for mut thread in self.threads {
            if lost > 0 {
                thread.lose(std::mem::take(&mut lost), thread.last.1);
            }
            thread.close_to(0, thread.last.1, Ending::Unfinished);
            self.writer.cover(thread.last.1);
            self.writer.write(&mut thread.track, []);
        }
        self.writer
    }
}
