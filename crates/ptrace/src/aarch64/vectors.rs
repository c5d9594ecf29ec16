//! A thread's vector registers. Any system call discards the part of them that SVE adds.

use std::io;

use super::signal_frame::FPSIMD_HEADER;
use crate::memory::word_at;
use crate::tracee::Tracee;

const NT_ARM_SVE: libc::c_int = 0x405;
const NT_ARM_SSVE: libc::c_int = 0x40b;
const SVE_MAGIC: u64 = 0x5356_4501;

/// Of `struct user_sve_header` and of `struct sve_context`. The same registers follow both.
const SVE_HEADER_SIZE: usize = 16;

/// Of the 32 NEON registers, which `fpsr` and `fpcr` follow.
const NEON_SIZE: usize = 512;

pub struct Vectors {
    /// A `struct user_fpsimd_state`.
    neon: [u8; NEON_SIZE + 16],
    sve: Option<Sve>,
}

struct Sve {
    register_set: Vec<u8>,
    vector_length: usize,
}

impl Vectors {
    pub fn read(tracee: Tracee) -> io::Result<Self> {
        if read_live(tracee, NT_ARM_SSVE).is_some() {
            return Err(io::Error::other(
                "the thread is in SME's streaming mode, which a system call would end",
            ));
        }
        let sve = read_live(tracee, NT_ARM_SVE);
        let mut neon = [0; _];
        tracee.read_register_set(libc::NT_PRFPREG, &mut neon)?;
        Ok(Self { neon, sve })
    }

    /// Puts back what a system call has discarded.
    pub fn restore(&self, tracee: Tracee) -> io::Result<()> {
        match &self.sve {
            Some(sve) => tracee.write_register_set(NT_ARM_SVE, &sve.register_set),
            None => Ok(()),
        }
    }

    /// A `struct fpsimd_context`, and a `struct sve_context` if SVE is in use.
    pub fn signal_records(&self) -> Vec<u8> {
        let mut records = FPSIMD_HEADER.to_ne_bytes().to_vec();
        records.extend(&self.neon[NEON_SIZE..][..8]);
        records.extend(&self.neon[..NEON_SIZE]);
        if let Some(sve) = &self.sve {
            // 32 vectors, 16 predicates and the first-fault register.
            let length = 32 * sve.vector_length + 17 * (sve.vector_length / 8);
            let size = (SVE_HEADER_SIZE + length).next_multiple_of(16);
            records.extend(((size as u64) << 32 | SVE_MAGIC).to_ne_bytes());
            records.extend((sve.vector_length as u64).to_ne_bytes());
            records.extend(&sve.register_set[SVE_HEADER_SIZE..][..length]);
            records.resize(records.len().next_multiple_of(16), 0);
        }
        records
    }
}

/// The register set `note`, if the CPU has it and it holds more than the NEON registers.
fn read_live(tracee: Tracee, note: libc::c_int) -> Option<Sve> {
    const SVE_PT_REGS_SVE: u64 = 1;
    let mut header = [0_u8; SVE_HEADER_SIZE];
    tracee.read_register_set(note, &mut header).ok()?;
    let size = word_at(&header, 0) as u32 as usize;
    let vector_length = word_at(&header, 8) as u16 as usize;
    let flags = word_at(&header, 8) >> 32;
    if flags & SVE_PT_REGS_SVE == 0 || size <= SVE_HEADER_SIZE {
        return None;
    }
    let mut register_set = vec![0; size];
    tracee.read_register_set(note, &mut register_set).ok()?;
    Some(Sve {
        register_set,
        vector_length,
    })
}
