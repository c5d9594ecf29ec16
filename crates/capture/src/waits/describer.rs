//! Turns a system call's number and arguments into what the recording says of it.

use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use taillight_builder::added_code::AddedCode;
use taillight_builder::builder::{RecordingBuilder, lock};
use taillight_builder::modules::ModuleFiles;
use taillight_builder::procfs;
use taillight_builder::stacks::{StackInterner, UnwindContext};
use taillight_builder::symbolizer::Detail;
use taillight_builder::tasks::TaskRegistry;
use taillight_perf::record::Sample;
use taillight_recording::{Action, FunctionId, NameKind, Outcome, StackId, SystemCall, WaitDetail};
use taillight_runtime::abi::{CallKind, TRACED_CALLS};
use taillight_symbols::unwind::{StopReason, register};

use super::channel::{Awaited, Queue};
use super::descriptors::{self, Channels, Descriptor, DescriptorKind};
use super::futexes;
use super::objects::{KnownDescriptor, ProcessObjects};
use super::sockets::Sockets;
use super::time_budget::TimeBudget;
use crate::shared::{PatchedCode, Shared};

/// Objects past this many get no name, so that a server's short connections do not fill the recording.
const MAX_OBJECT_NAMES: usize = 4096;
/// A descriptor may be closed unseen, as by io_uring, so it is looked up again after this many calls.
const DESCRIPTOR_USES: u32 = 1 << 14;
/// A descriptor whose look-up was incomplete is looked up again after this many calls.
const PROVISIONAL_USES: u32 = 4;

/// What the runtime, or `/proc`, says of a system call.
pub struct RawCall {
    pub number: u32,
    pub first_argument: u64,
    pub futex_operation: u32,
    pub futex_value: u32,
    /// For a descriptor, how often it had been closed.
    pub closes: u8,
}

/// The top of the stack of a thread that is in a system call.
#[derive(Default)]
pub struct WaitStack {
    pub instruction: u64,
    pub frame: u64,
    /// The stack pointer, which is the address of the first byte.
    pub start: u64,
    pub bytes: Vec<u8>,
}

/// What a call waits on, in enough detail to name it if the call turns out to be long.
#[derive(Clone, Copy)]
enum WaitTarget {
    None,
    Named(FunctionId),
    Futex {
        address: u64,
        operation: u32,
    },
    /// The end of the thread that has this tid.
    Thread(u32),
    /// The end of the process whose pid the call returns.
    Child,
}

/// A system call whose action and channels have been worked out.
pub struct DescribedCall {
    pub(super) number: u32,
    name: FunctionId,
    pub action: Action,
    channels: Channels,
    target: WaitTarget,
}

impl DescribedCall {
    pub fn system_call(&self, stack: u32) -> SystemCall {
        SystemCall {
            name: self.name,
            action: self.action,
            stack,
            awaits: self.channels.awaits,
            signals: self.channels.signals,
        }
    }

    /// How the call ended, given what it returned. A futex wake that woke no thread counts as failed.
    pub fn outcome(&self, result: i32) -> Outcome {
        match (self.action, self.target, result) {
            (Action::Poll, _, 0) => Outcome::TimedOut,
            (Action::Wake, WaitTarget::Futex { operation, .. }, 0)
                if futexes::counts_sleepers(operation) =>
            {
                Outcome::Failed
            }
            (_, _, 0..) => Outcome::Done,
            _ if result == -libc::ETIMEDOUT => Outcome::TimedOut,
            _ => Outcome::Failed,
        }
    }
}

/// Describes the system calls of any process. The drain thread has one, and so has the sampler.
pub struct Describer {
    builder: Arc<RecordingBuilder>,
    registry: Arc<TaskRegistry>,
    files: Arc<ModuleFiles>,
    added_code: Arc<AddedCode>,
    patched_code: PatchedCode,
    stacks: Arc<Mutex<StackInterner>>,
    call_names: FxHashMap<u32, FunctionId>,
    object_names: FxHashMap<String, Option<FunctionId>>,
    sockets: Sockets,
    descriptor_budget: TimeBudget,
    variable_budget: TimeBudget,
}

impl Describer {
    pub fn new(shared: &Shared) -> Self {
        Self {
            builder: shared.builder.clone(),
            registry: shared.registry.clone(),
            files: shared.files.clone(),
            added_code: shared.added_code.clone(),
            patched_code: shared.patched_code.clone(),
            stacks: shared.stacks.clone(),
            call_names: FxHashMap::default(),
            object_names: FxHashMap::default(),
            sockets: Sockets::default(),
            descriptor_budget: TimeBudget::default(),
            variable_budget: TimeBudget::default(),
        }
    }

    /// `None` if the call is none of those that are traced. `is_still_open` says whether its descriptor
    /// is yet to be closed.
    pub fn describe(
        &mut self,
        objects: &mut ProcessObjects,
        call: &RawCall,
        is_still_open: impl Fn() -> bool,
    ) -> Option<DescribedCall> {
        let kind = CallKind::of(call.number)?;
        let mut described = DescribedCall {
            number: call.number,
            name: self.call_name(call.number)?,
            action: Action::Other,
            channels: Channels::default(),
            target: WaitTarget::None,
        };
        // Read the mappings now, since a forked child may have ended before its first stack is unwound.
        objects.read_code_once(&self.files, &self.patched_code);
        let signals_of = |pid| Some(Awaited::Data(Queue::Signals { pid }).channel());
        let first = call.first_argument as u32;
        described.action = match kind {
            CallKind::Futex => self.describe_futex(objects, call, &mut described),
            CallKind::Poll => Action::Poll,
            CallKind::Sleep => Action::Sleep,
            CallKind::OnPath => Action::File,
            CallKind::AwaitChild => {
                described.target = WaitTarget::Child;
                Action::Child
            }
            CallKind::SendSignal => {
                described.channels.signals = signals_of(first);
                Action::Wake
            }
            CallKind::AwaitSignal => {
                described.channels.awaits = signals_of(objects.pid);
                Action::Receive
            }
            CallKind::Semaphore => {
                let channel = Some(Awaited::Semaphores { id: first }.channel());
                described.channels = Channels {
                    awaits: channel,
                    signals: channel,
                };
                Action::Condition
            }
            _ if kind.takes_descriptor() => {
                let known = self.descriptor(objects, call, is_still_open);
                described.target = known.name.map_or(WaitTarget::None, WaitTarget::Named);
                let descriptor = &known.descriptor;
                let (action, channels) = match (descriptor.kind, kind) {
                    (DescriptorKind::File, _) | (_, CallKind::OnFile) => {
                        (Action::File, Channels::default())
                    }
                    (DescriptorKind::Timer, _) => (Action::Sleep, Channels::default()),
                    (_, CallKind::Epoll) => (
                        Action::Poll,
                        Channels {
                            signals: None,
                            ..descriptor.reading
                        },
                    ),
                    (_, CallKind::Connect) => (Action::Send, descriptor.connecting),
                    (_, CallKind::Write) => (Action::Send, descriptor.writing),
                    _ => (Action::Receive, descriptor.reading),
                };
                described.channels = channels;
                action
            }
            _ => Action::Other,
        };
        Some(described)
    }

    /// Fills in the target and the channels of a `futex` call, and returns its action.
    fn describe_futex(
        &self,
        objects: &mut ProcessObjects,
        call: &RawCall,
        described: &mut DescribedCall,
    ) -> Action {
        let (address, operation) = (call.first_argument, call.futex_operation);
        let is_private = futexes::is_private(operation);
        let action = futexes::action_of(operation);
        // `pthread_join` waits on the thread's id, which the kernel clears.
        let is_thread = |tid| {
            self.registry.thread_id(objects.pid, tid).is_some()
                || (!objects.knows_futex(address) && procfs::status(objects.pid, tid).is_some())
        };
        if action == Action::Condition && !is_private && is_thread(call.futex_value) {
            described.target = WaitTarget::Thread(call.futex_value);
            return Action::Child;
        }
        described.target = WaitTarget::Futex { address, operation };
        let futex = objects.futex(address, is_private);
        if action == Action::Wake {
            described.channels.signals = Some(futex.channel);
            return action;
        }
        described.channels.awaits = Some(futex.channel);
        futex.is_condition |=
            action == Action::Condition && !futexes::is_value_of_lock(call.futex_value);
        if action == Action::Condition && !futex.is_condition {
            Action::Lock
        } else {
            action
        }
    }

    /// What is known of the call's descriptor. It is looked up in `/proc` if it is new, has been closed
    /// since the last look-up, or has no uses left.
    fn descriptor<'a>(
        &mut self,
        objects: &'a mut ProcessObjects,
        call: &RawCall,
        is_still_open: impl Fn() -> bool,
    ) -> &'a KnownDescriptor {
        /// No process has a higher descriptor.
        const MAX_DESCRIPTOR: u32 = 1 << 20;
        let number = (call.first_argument as u32).min(MAX_DESCRIPTOR);
        let earlier = objects
            .descriptors
            .get(&number)
            .filter(|known| known.closes == call.closes);
        if earlier.is_none_or(|known| known.uses_left == 0) {
            let look_up = || {
                descriptors::look_up(objects.pid, number, &mut self.sockets)
                    .filter(|_| is_still_open())
            };
            let found = is_still_open()
                .then(|| self.descriptor_budget.run(look_up))
                .flatten();
            let descriptor = found
                .or_else(|| Some(earlier?.descriptor.clone()))
                .unwrap_or_else(|| Descriptor {
                    kind: if objects.opened_files.contains(&number) {
                        DescriptorKind::File
                    } else {
                        DescriptorKind::Stream
                    },
                    is_provisional: true,
                    ..Descriptor::default()
                });
            let known = KnownDescriptor {
                name: descriptor
                    .name
                    .as_deref()
                    .and_then(|name| self.object_name(name)),
                closes: call.closes,
                uses_left: if descriptor.is_provisional {
                    PROVISIONAL_USES
                } else {
                    DESCRIPTOR_USES
                },
                descriptor,
            };
            objects.descriptors.insert(number, known);
        }
        let known = objects
            .descriptors
            .get_mut(&number)
            .expect("it was just added");
        known.uses_left -= 1;
        known
    }

    /// The object or the thread that a long call waits on. `result` is `None` if the call has not returned.
    pub fn details(
        &mut self,
        objects: &mut ProcessObjects,
        call: &DescribedCall,
        result: Option<i32>,
    ) -> Option<WaitDetail> {
        let holder = |pid, tid| self.registry.thread_id(pid, tid).map(WaitDetail::Holder);
        match call.target {
            WaitTarget::None => None,
            WaitTarget::Named(name) => Some(WaitDetail::Object(name)),
            WaitTarget::Thread(tid) => holder(objects.pid, tid),
            WaitTarget::Child => {
                let pid = result?.try_into().ok()?;
                holder(pid, pid)
            }
            WaitTarget::Futex { .. } if call.action == Action::Wake => None,
            WaitTarget::Futex { address, operation } => {
                let is_private = futexes::is_private(operation);
                if objects.futex(address, is_private).name.is_none() {
                    let find = || Some(futexes::variable_at(address, &objects.code.loaded_files()));
                    let variable = self.variable_budget.run(find)?;
                    objects.futex(address, is_private).name =
                        Some(variable.and_then(|name| self.object_name(&name)));
                }
                objects
                    .futex(address, is_private)
                    .name?
                    .map(WaitDetail::Object)
            }
        }
    }

    /// The thread of the process that has `tid`, as the holder of a lock.
    pub fn holder(&self, objects: &ProcessObjects, tid: u32) -> Option<WaitDetail> {
        self.registry
            .thread_id(objects.pid, tid)
            .map(WaitDetail::Holder)
    }

    /// `None` if the process's mappings could not be read.
    pub fn unwind(&mut self, objects: &mut ProcessObjects, stack: &WaitStack) -> Option<StackId> {
        let mut registers = [0; register::COUNT];
        registers[register::INSTRUCTION] = stack.instruction;
        registers[register::FRAME] = stack.frame;
        registers[register::STACK] = stack.start;
        let sample = Sample {
            registers: Some(registers),
            stack: &stack.bytes,
            ..Sample::default()
        };
        objects.read_code_once(&self.files, &self.patched_code);
        objects.code.files().next()?;
        loop {
            let context = UnwindContext {
                pid: objects.pid,
                space: &objects.code,
                added: Some(&self.added_code),
                detail: Detail::Full,
            };
            let unwound = lock(&self.stacks).intern(&sample, context);
            // The stack may lead to a library that was loaded since.
            if unwound.stop_reason != StopReason::BadRule || !objects.reread_code(&self.files) {
                return Some(unwound.id);
            }
        }
    }

    fn call_name(&mut self, number: u32) -> Option<FunctionId> {
        if let Some(&name) = self.call_names.get(&number) {
            return Some(name);
        }
        let call = TRACED_CALLS.iter().find(|call| call.number == number)?;
        let name = self.builder.label(NameKind::SystemCall, call.name.into())?;
        self.call_names.insert(number, name);
        Some(name)
    }

    fn object_name(&mut self, name: &str) -> Option<FunctionId> {
        if !self.object_names.contains_key(name) && self.object_names.len() < MAX_OBJECT_NAMES {
            let id = self.builder.label(NameKind::WaitObject, name.into());
            self.object_names.insert(name.into(), id);
        }
        *self.object_names.get(name)?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_runtimes_numbers_are_those_of_the_kernel() {
        let calls = TRACED_CALLS
            .iter()
            .filter(|call| CallKind::of(call.number).is_some());
        assert!(calls.clone().count() > 40);
        for call in calls {
            assert_eq!(
                syscalls::Sysno::new(call.number as usize).map(|known| known.name()),
                Some(call.name)
            );
        }
    }
}
