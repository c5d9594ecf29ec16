//! Makes one recording of many ranks', in which each function, frame and stack is defined once.
//!
//! Memory then follows what is distinct in the job, and not the number of its ranks.

use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::io::{self, Write};
use std::ops::ControlFlow;
use std::sync::{Mutex, MutexGuard};

use rustc_hash::FxHashMap;

use crate::*;

struct Tables<W> {
    writer: Writer<W>,
    modules: FxHashMap<Module, u32>,
    functions: FxHashMap<Function, u32>,
    samplers: FxHashMap<(String, Role), u32>,
    frames: FxHashMap<(Option<ModuleId>, u64, Option<FrameName>), u32>,
    stacks: FxHashMap<(Option<StackId>, FrameId, bool), u32>,
    processes: u32,
    threads: u32,
    span: TimeRange,
}

/// One recording's ids, in the merged one.
#[derive(Default)]
struct Ids {
    functions: FxHashMap<FunctionId, FunctionId>,
    samplers: FxHashMap<SamplerId, SamplerId>,
    stacks: FxHashMap<StackId, StackId>,
    threads: Vec<(ThreadId, ThreadId)>,
}

/// Many threads may add to it at once.
pub struct Merger<W> {
    run: Run,
    tables: Mutex<Tables<W>>,
}

/// The key's id. A new one is defined.
fn intern<K: Eq + Hash>(
    known: &mut FxHashMap<K, u32>,
    key: K,
    define: impl FnOnce(u32, &K) -> io::Result<()>,
) -> io::Result<u32> {
    if let Some(&id) = known.get(&key) {
        return Ok(id);
    }
    let id = known.len() as u32;
    define(id, &key).map(|()| *known.entry(key).or_insert(id))
}

impl Ids {
    fn function(&self, old: FunctionId) -> FunctionId {
        self.functions
            .get(&old)
            .copied()
            .unwrap_or(FunctionId(MAX_FUNCTIONS - 1))
    }

    #[inline(always)]
    fn translate(&self, mut event: Event) -> Event {
        let new_sampler = |old: &SamplerId| {
            self.samplers
                .get(old)
                .copied()
                .unwrap_or(SamplerId(u32::MAX))
        };
        match &mut event {
            Event::Sample { sampler, stack, .. } => {
                (*sampler, *stack) = (
                    new_sampler(sampler),
                    self.stacks.get(stack).copied().unwrap_or(StackId(u32::MAX)),
                )
            }
            Event::Count { sampler, .. } => *sampler = new_sampler(sampler),
            Event::Enter { function: name, .. }
            | Event::Resume { function: name, .. }
            | Event::Muting { function: name, .. }
            | Event::Stray(name)
            | Event::Woken(Waker::Text(name))
            | Event::Begin { layer: _, name }
            | Event::Continue { layer: _, name }
            | Event::Value { name, .. }
            | Event::Trigger(name) => *name = self.function(*name),
            Event::Request {
                name, stage: other, ..
            }
            | Event::Tracepoint {
                name,
                fields: other,
            } => (*name, *other) = (self.function(*name), self.function(*other)),
            _ => {}
        }
        event
    }
}

impl<W: Write> Tables<W> {
    fn add_code(&mut self, from: &Definitions) -> io::Result<Ids> {
        let (writer, mut ids) = (&mut self.writer, Ids::default());
        let mut define = |definition| writer.define(&definition);
        let (mut modules, mut frames) = (FxHashMap::default(), FxHashMap::default());
        for module in from.modules.values() {
            let key = Module {
                id: ModuleId(0),
                ..module.clone()
            };
            modules.insert(
                module.id,
                ModuleId(intern(&mut self.modules, key, |id, it| {
                    define(Definition::Module(Module {
                        id: ModuleId(id),
                        ..it.clone()
                    }))
                })?),
            );
        }
        let module = |old: Option<ModuleId>| modules.get(&old?).copied();
        for function in from.functions.values() {
            let key = Function {
                id: FunctionId(0),
                module: module(function.module),
                ..function.clone()
            };
            let id = intern(&mut self.functions, key, |id, it| {
                define(Definition::Function(Function {
                    id: FunctionId(id),
                    ..it.clone()
                }))?;
                from.sources.get(&function.id).map_or(Ok(()), |it| {
                    define(Definition::Source(Source {
                        function: FunctionId(id),
                        ..it.clone()
                    }))
                })
            })?;
            ids.functions.insert(function.id, FunctionId(id));
        }
        for sampler in from.samplers.values() {
            let id = intern(
                &mut self.samplers,
                (sampler.event.clone(), sampler.role),
                |id, _| {
                    define(Definition::Sampler(Sampler {
                        id: SamplerId(id),
                        ..sampler.clone()
                    }))
                },
            )?;
            ids.samplers.insert(sampler.id, SamplerId(id));
        }
        for frame in from.frames.values() {
            let mut place = from.frame_names.get(&frame.id).map(|it| FrameName {
                frame: FrameId(0),
                ..it.clone()
            });
            place
                .iter_mut()
                .flat_map(|it| &mut it.functions)
                .for_each(|spot| spot.function = ids.function(spot.function));
            let id = intern(
                &mut self.frames,
                (module(frame.module), frame.address, place),
                |id, (module, address, place)| {
                    define(Definition::Frame(Frame {
                        id: FrameId(id),
                        module: *module,
                        address: *address,
                    }))?;
                    place.iter().try_for_each(|it| {
                        define(Definition::FrameName(FrameName {
                            frame: FrameId(id),
                            ..it.clone()
                        }))
                    })
                },
            )?;
            frames.insert(frame.id, FrameId(id));
        }
        for stack in from.stacks.values() {
            let caller = stack.caller.and_then(|old| ids.stacks.get(&old)).copied();
            let key = (
                caller,
                frames
                    .get(&stack.frame)
                    .copied()
                    .unwrap_or(FrameId(u32::MAX)),
                stack.cut || caller.is_some() != stack.caller.is_some(),
            );
            let id = intern(&mut self.stacks, key, |id, &(caller, frame, cut)| {
                define(Definition::Stack(Stack {
                    id: StackId(id),
                    caller,
                    frame,
                    cut,
                }))
            })?;
            ids.stacks.insert(stack.id, StackId(id));
        }
        Ok(ids)
    }
}

impl<W: Write> Merger<W> {
    /// `first` is the first rank's run. Ranks that share its clock keep their times.
    pub fn new(out: W, first: &Run) -> io::Result<Self> {
        let (modules, functions, samplers, frames, stacks, processes, threads) = Default::default();
        let span = TimeRange {
            from: first.began_ns,
            to: first.began_ns,
        };
        let tables = Tables {
            writer: Writer::new(out)?,
            modules,
            functions,
            samplers,
            frames,
            stacks,
            processes,
            threads,
            span,
        };
        Ok(Self {
            run: Run {
                rank: None,
                ..first.clone()
            },
            tables: Mutex::new(tables),
        })
    }

    fn tables(&self) -> MutexGuard<'_, Tables<W>> {
        self.tables.lock().expect("no panic holds the lock")
    }

    pub fn add(&self, reader: &EventSource) -> io::Result<()> {
        let (from, span) = (&reader.definitions, reader.time_range());
        let shifted = from.run.boot_id != self.run.boot_id || from.run.boot_id.is_empty();
        let shift = |ns: u64| {
            if shifted {
                ns.saturating_sub(span.from)
                    .saturating_add(self.run.began_ns)
            } else {
                ns
            }
        };
        let mut tables = self.tables();
        let mut ids = tables.add_code(from)?;
        tables.span = TimeRange {
            from: tables.span.from.min(shift(span.from)),
            to: tables.span.to.max(shift(span.to)),
        };
        let mut processes = FxHashMap::default();
        for thread in from.threads.values() {
            if let Entry::Vacant(entry) = processes.entry(thread.process) {
                let (id, old) = (
                    ProcessId(tables.processes),
                    from.processes
                        .get(&thread.process)
                        .cloned()
                        .unwrap_or_default(),
                );
                let host = Some(from.run.host.clone()).filter(|host| !host.is_empty());
                let rank = from.rank_of(thread.process).map(|it| Rank {
                    host,
                    shifted,
                    ..it.clone()
                });
                tables.writer.define(&Definition::Process(Process {
                    id,
                    began_ns: shift(old.began_ns),
                    ended_ns: old.ended_ns.map(shift),
                    rank,
                    ..old
                }))?;
                tables.processes += 1;
                entry.insert(id);
            }
            let id = ThreadId(tables.threads);
            tables.threads += 1;
            tables.writer.define(&Definition::Thread(Thread {
                id,
                process: processes[&thread.process],
                ..thread.clone()
            }))?;
            ids.threads.push((thread.id, id));
        }
        drop(tables);

        let mut packer = Packer::new()?;
        let mut write = |track: &mut Track, open: &[(FunctionId, u32)]| {
            packer
                .pack(
                    track,
                    &Clock::NANOSECONDS,
                    open.iter()
                        .map(|&(function, stack)| OpenCall { function, stack }),
                )?
                .map_or(Ok(()), |chunk| self.tables().writer.append(&chunk))
        };
        for &(old, new) in &ids.threads {
            for (tracks, mut track) in [
                (Tracks::Calls, Track::of_calls(new)),
                (Tracks::Samples, Track::of_samples(new)),
            ] {
                let (mut open, mut result) = (Vec::new(), Ok(()));
                reader.read(&[old], tracks, TimeRange::ALL, |_, time, event| {
                    let event = ids.translate(event);
                    match event {
                        Event::Enter { function, stack } | Event::Resume { function, stack }
                            if open.len() < MAX_DEPTH =>
                        {
                            open.push((function, stack))
                        }
                        Event::Exit | Event::Close(_) => _ = open.pop(),
                        Event::Gap | Event::Lost { .. } => open.clear(),
                        _ => {}
                    }
                    track.push(Ticks(shift(time)), event);
                    if track.is_full() {
                        result = write(&mut track, &open);
                    }
                    if result.is_ok() {
                        ControlFlow::Continue(())
                    } else {
                        ControlFlow::Break(())
                    }
                });
                result.and_then(|()| write(&mut track, &[]))?;
            }
        }
        Ok(())
    }

    /// `end` says how the job ended.
    pub fn finish(self, end: End) -> io::Result<()> {
        let Tables {
            mut writer, span, ..
        } = self.tables.into_inner().expect("no panic holds the lock");
        writer.define(&Definition::Run(Box::new(Run {
            began_ns: span.from,
            ..self.run
        })))?;
        writer.define(&Definition::End(End {
            ended_ns: span.to,
            wall_ns: None,
            cpu_ns: None,
            ..end
        }))?;
        writer.finish().map(drop)
    }
}
