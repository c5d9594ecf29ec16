//! Looks at threads that have slept for long, without stopping or waking them.
//!
//! That shows the waits which tracing cannot: those that began before an attach, those of a process that
//! is not patched, and who holds a lock that is never given up.

use std::fs::File;
use std::os::unix::fs::FileExt;

use taillight_builder::task_table::PidTid;
use taillight_ptrace::Call;
use taillight_recording::{Action, Event, SystemCall, WaitDetail};
use taillight_runtime::abi::STACK_WORDS;

use super::tasks::Tasks;
use crate::shared::Shared;
use crate::waits::{Describer, ProcessObjects, RawCall, WaitStack};

/// A thread is looked at once in each sleep that lasts this long. Rounds of looks are as far apart.
const LONG_SLEEP_NS: u64 = 100_000_000;
const LOOKS_PER_ROUND: usize = 32;

/// What `/proc` showed of one sleeping thread. It is recorded only if the context switches then show that
/// the thread did not wake meanwhile.
pub struct Look {
    task: PidTid,
    asleep_since_ns: u64,
    events: Vec<Event>,
}

pub struct Sleepers {
    describer: Describer,
    next_round_ns: u64,
}

impl Sleepers {
    pub fn new(shared: &Shared) -> Self {
        Self {
            describer: Describer::new(shared),
            next_round_ns: 0,
        }
    }

    /// Looks at the threads that are due. The perf rings must be drained between this and [`Self::record`].
    pub fn look(&mut self, tasks: &Tasks, now_ns: u64) -> Vec<Look> {
        if now_ns < self.next_round_ns || !tasks.is_recording() {
            return Vec::new();
        }
        self.next_round_ns = now_ns + LONG_SLEEP_NS;
        let mut looks = Vec::from_iter(tasks.threads().filter_map(|thread| {
            let asleep_since_ns = thread.data.unseen_sleep_ns?;
            (asleep_since_ns + LONG_SLEEP_NS <= now_ns).then_some(Look {
                task: thread.task,
                asleep_since_ns,
                events: Vec::new(),
            })
        }));
        looks.sort_by_key(|look| look.asleep_since_ns);
        looks.truncate(LOOKS_PER_ROUND);
        looks.sort_by_key(|look| look.task.pid);
        for of_process in looks.chunk_by_mut(|one, other| one.task.pid == other.task.pid) {
            let mut objects = ProcessObjects::new(of_process[0].task.pid);
            for look in of_process {
                look.events = self.events_of(look.task, &mut objects).unwrap_or_default();
            }
        }
        looks
    }

    pub fn record(looks: Vec<Look>, tasks: &mut Tasks, time: u64) {
        for look in looks {
            if tasks.end_unseen_sleep(look.task.tid, look.asleep_since_ns) {
                for event in look.events {
                    tasks.push(look.task.tid, event, time);
                }
            }
        }
    }

    /// `None` if the thread may not be looked at, or sleeps outside the system calls that are known.
    fn events_of(&mut self, task: PidTid, objects: &mut ProcessObjects) -> Option<Vec<Event>> {
        let PidTid { pid, tid } = task;
        let call = taillight_ptrace::blocked_call(pid, tid).ok()??;
        let [first, second, third, ..] = call.arguments;
        let raw = RawCall {
            number: call.number.try_into().ok()?,
            first_argument: first,
            futex_operation: second as u32,
            futex_value: third as u32,
            closes: 0,
        };
        let described = self.describer.describe(objects, &raw, || true)?;
        let memory = File::open(format!("/proc/{pid}/task/{tid}/mem")).ok()?;
        let stack = self.describer.unwind(objects, &stack_of(&call, &memory));
        let owner = (described.action == Action::Lock)
            .then(|| mutex_owner(first, &memory))
            .flatten();
        let details = [
            stack.map(WaitDetail::Stack),
            self.describer.details(objects, &described, None),
            owner.and_then(|tid| self.describer.holder(objects, tid)),
        ];
        let asleep = Event::Asleep(described.system_call(SystemCall::stack_of(call.stack_pointer)));
        Some(Vec::from_iter(
            [asleep]
                .into_iter()
                .chain(details.into_iter().flatten().map(Event::WaitDetail)),
        ))
    }
}

/// The kernel does not show the frame pointer, so the stack ends at the first function that needs it.
fn stack_of(call: &Call, memory: &File) -> WaitStack {
    let mut bytes = vec![0; STACK_WORDS * size_of::<u64>()];
    let length = memory.read_at(&mut bytes, call.stack_pointer).unwrap_or(0);
    bytes.truncate(length);
    WaitStack {
        instruction: call.address,
        frame: 0,
        start: call.stack_pointer,
        bytes,
    }
}

/// The owner's tid, if the words at `address` look like a `pthread_mutex_t` of glibc that is held.
fn mutex_owner(address: u64, memory: &File) -> Option<u32> {
    let mut words = [[0; 4]; 4];
    memory
        .read_exact_at(words.as_flattened_mut(), address)
        .ok()?;
    let [lock, _recursions, owner, users] = words.map(u32::from_ne_bytes);
    (lock != 0 && users != 0).then_some(owner)
}
