//! A thread that is held in a ptrace stop.

use std::io;

use crate::arch::{self, Registers};
use crate::survey::Sighting;
use crate::timeouts::TimedCall;
use crate::tracee::{Event, Tracee};

pub struct HeldThread {
    pub tracee: Tracee,
    pub sighting: Sighting,
    /// The registers with which the thread will go on.
    pub registers: Registers,
    pub thread_pointer: u64,
    pub group_stopped: bool,
    /// The call with a timeout that the thread will restart.
    pub timed_call: Option<TimedCall>,
    pub restart: arch::Restart,
}

impl HeldThread {
    /// Takes charge of a thread that has just trapped.
    pub fn new(sighting: Sighting, group_stopped: bool) -> io::Result<Self> {
        let tracee = Tracee {
            task: sighting.task,
        };
        let registers = Registers::read(tracee)?;
        Ok(Self {
            tracee,
            sighting,
            registers,
            thread_pointer: registers.thread_pointer(tracee)?,
            group_stopped,
            timed_call: None,
            restart: arch::Restart::default(),
        })
    }

    pub fn write_registers(&self) -> io::Result<()> {
        self.registers.write(self.tracee)
    }

    /// Delivers the signal at which the thread has stopped, and holds it again before it runs any
    /// code: at the first instruction of the handler, if there is one.
    pub fn deliver(&mut self, mut signal: libc::c_int) -> io::Result<()> {
        loop {
            arch::before_signal(self, signal)?;
            self.tracee.run_to_trap(signal)?;
            let event = self.tracee.wait()?;
            let registers = Registers::read(self.tracee)?;
            if !registers.resumes_like(&self.registers) {
                self.timed_call = None;
                self.restart = arch::Restart::default();
            }
            self.registers = registers;
            match event {
                Event::Signal(next) => signal = next,
                _ => {
                    self.group_stopped = event
                        == Event::Trap {
                            group_stopped: true,
                        };
                    return Ok(());
                }
            }
        }
    }
}
