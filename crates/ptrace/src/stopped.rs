//! The threads of a stop: what can be done with them, and their release.

use std::io;

use crate::deadlines::Deadlines;
use crate::memory::AddressSpace;
use crate::signal_frames::{self, SavedAddress};
use crate::thread::HeldThread;
use crate::{arch, clock, handover, inject, rseq, timeouts};

/// A thread that is stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoppedThread {
    pub tid: u32,
    /// The base of `fs` on x86-64, and `tpidr_el0` on AArch64.
    pub thread_pointer: u64,
}

/// The stopped threads of a process. There is at least one.
pub struct Stopped {
    pub(crate) threads: Vec<HeldThread>,
    pub(crate) space: AddressSpace,
    deadlines: Deadlines,
    /// None until the stacks have been scanned.
    saved_addresses: Option<Vec<SavedAddress>>,
}

impl Stopped {
    pub(crate) fn new(space: AddressSpace, deadlines: Deadlines) -> Self {
        Self {
            threads: Vec::new(),
            space,
            deadlines,
            saved_addresses: None,
        }
    }

    /// The stopped threads, in no particular order.
    pub fn threads(&self) -> impl Iterator<Item = StoppedThread> {
        self.threads.iter().map(|thread| StoppedThread {
            tid: thread.tracee.task.tid,
            thread_pointer: thread.thread_pointer,
        })
    }

    /// Moves every thread, and every program counter saved in a signal frame on its stack, for
    /// which `new_address` gives Some.
    ///
    /// A thread in a system call that will be restarted is looked up by the address of the system
    /// call instruction. The result must be a copy of that instruction, followed by the way on: a
    /// signal can still end the call, and the thread then resumes just after the copy.
    pub fn move_threads(&mut self, new_address: impl Fn(u64) -> Option<u64>) -> io::Result<()> {
        let memory = &self.space.memory;
        for thread in &mut self.threads {
            if new_address(thread.registers.resume_address()).is_none() {
                continue;
            }
            let stack_pointer = thread.registers.stack_pointer();
            arch::before_leaving(thread, memory)?;
            if thread.registers.stack_pointer() != stack_pointer {
                self.saved_addresses = None;
            }
            let address =
                rseq::abort_address(thread, memory).unwrap_or(thread.registers.resume_address());
            thread
                .registers
                .set_resume_address(new_address(address).unwrap_or(address));
            thread.write_registers()?;
        }
        let saved_addresses = self.saved_addresses.get_or_insert_with(|| {
            let mut found = Vec::new();
            for thread in &self.threads {
                signal_frames::scan(thread, &self.space, &mut found);
            }
            // Scans overlap where stacks are neighbours in one mapping.
            found.sort_unstable_by_key(|saved| saved.location);
            found.dedup_by_key(|saved| saved.location);
            found
        });
        for saved in saved_addresses {
            if let Some(address) = new_address(saved.value) {
                memory.write_words(saved.location, &[address])?;
                saved.value = address;
            }
        }
        Ok(())
    }

    /// Has a stopped thread make a system call that does not block. A failing call gives its errno
    /// as the error.
    pub fn system_call(&mut self, number: libc::c_long, arguments: [u64; 6]) -> io::Result<u64> {
        // A thread that sleeps in a call has the least state to save.
        let thread = self
            .threads
            .iter_mut()
            .min_by_key(|thread| thread.sighting.call.is_none())
            .ok_or_else(|| io::Error::from_raw_os_error(libc::ESRCH))?;
        let stack_pointer = thread.registers.stack_pointer();
        let result = inject::system_call(thread, number, arguments, &self.space);
        if thread.registers.stack_pointer() != stack_pointer {
            // A signal has added a frame.
            self.saved_addresses = None;
        }
        result
    }

    /// Lets go of the threads whose deadlines the kernel can be made to keep.
    pub(crate) fn hand_over_deadlines(&mut self) {
        (self.threads)
            .retain_mut(|thread| !handover::restart_with_time_left(thread).unwrap_or(false));
    }

    /// Resumes the threads, and returns the time at which the last was let go.
    pub(crate) fn release(&mut self) -> u64 {
        // A thread that was running may take this CPU, and the rest would wait for it. Among the
        // sleepers the leader is first, because the kernel prefers it for a pending signal.
        self.threads.sort_by_key(|thread| {
            let task = thread.tracee.task;
            (thread.sighting.call.is_none(), task.tid != task.pid)
        });
        let mut released_ns = clock::raw_ns();
        for mut thread in self.threads.drain(..) {
            // These steps fail only for a thread that was killed or is lost in a call. The kernel
            // detaches that one when the tracer's thread exits.
            let timed_call = timeouts::keep_deadline(&mut thread, &self.space.memory);
            let _ = arch::before_detaching(&mut thread, &self.space.memory);
            if let Ok(Some(timed_call)) = timed_call
                && let Some(restarted) = timeouts::remember(&thread, timed_call)
            {
                self.deadlines.insert(thread.tracee.task, restarted);
            }
            released_ns = clock::raw_ns();
            let _ = thread.tracee.detach(0);
        }
        released_ns
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        self.release();
    }
}
