//! Makes a copy of an ELF file in which every function that can be patched counts its calls.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use object::read::elf::{ElfFile64, FileHeader, ProgramHeader};
use object::{LittleEndian as LE, Object, ObjectSegment, ObjectSymbol, U32, U64, elf};
use taillight_planner::{Arch, ElfFile, Hook, Plan, Refusal, assemble, plan};

const SEGMENT_ALIGNMENT: u64 = 1 << 16;
/// Each function has four words: the count of its entries and the sum of their stack pointers,
/// and the same for its exits.
const COUNTER_BYTES: u64 = 32;

pub struct Rewritten {
    pub path: PathBuf,
    pub plan: Plan,
    symbols: BTreeMap<String, u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counts {
    pub entries: u64,
    pub exits: u64,
}

impl Rewritten {
    /// Writes the copy to `path`. Its counters and stubs are in a new segment, after all others.
    pub fn new(original: &Path, path: PathBuf) -> Self {
        let bytes = fs::read(original).unwrap();
        let parsed = ElfFile64::<LE>::parse(&*bytes).unwrap();
        let file = ElfFile::parse(&bytes).unwrap();
        let plan = plan(&file).unwrap();

        let end = parsed
            .segments()
            .map(|segment| segment.address() + segment.size())
            .max()
            .unwrap();
        let address = end.next_multiple_of(SEGMENT_ALIGNMENT);
        let counter_bytes =
            (plan.functions.len() as u64 * COUNTER_BYTES).next_multiple_of(SEGMENT_ALIGNMENT);
        let mut segment = vec![0; counter_bytes as usize];
        let mut copy = bytes.clone();
        let mut is_written = vec![false; bytes.len()];
        for (index, function) in plan.functions.iter().enumerate() {
            let counters = address + index as u64 * COUNTER_BYTES;
            let hook_code = |hook, at| counting_hook(file.arch(), hook, at, counters);
            let patch =
                assemble(&file, function, address + segment.len() as u64, hook_code).unwrap();
            segment.extend(patch.stub);
            for write in patch.writes {
                let start = file_offset(&parsed, write.address);
                let range = start..start + write.bytes.len();
                assert!(
                    !is_written[range.clone()].contains(&true),
                    "two writes at {:#x}",
                    write.address
                );
                is_written[range.clone()].fill(true);
                copy[range].copy_from_slice(&write.bytes);
            }
        }
        append_segment(&parsed, &mut copy, address, &segment);
        fs::write(&path, copy).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();

        let symbols = parsed.symbols().chain(parsed.dynamic_symbols());
        let symbols = symbols
            .map(|symbol| (symbol.name().unwrap().to_owned(), symbol.address()))
            .collect();
        Self {
            path,
            plan,
            symbols,
        }
    }

    pub fn refusal(&self, name: &str) -> Option<Refusal> {
        let refused = self
            .plan
            .refused
            .iter()
            .find(|function| function.start == self.symbols[name]);
        refused.map(|function| function.reason)
    }

    /// The counts of one function in the last run.
    pub fn counts(&self, name: &str) -> Counts {
        let counts = self.all_counts().remove(&self.symbols[name]);
        counts.unwrap_or_else(|| panic!("{name} was not patched: {:?}", self.refusal(name)))
    }

    /// The counts of the last run, by each function's address. Where every entry had an exit, it
    /// checks that the exits' stack pointers were the entries'.
    pub fn all_counts(&self) -> BTreeMap<u64, Counts> {
        let segment = fs::read(format!("{}.segment", self.path.display())).unwrap();
        let words: Vec<u64> = segment
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(u64::from_le_bytes)
            .collect();
        let mut counts = BTreeMap::new();
        for (function, &[entries, entry_sum, exits, exit_sum]) in
            self.plan.functions.iter().zip(words.as_chunks().0)
        {
            assert!(
                entries != exits || entry_sum == exit_sum,
                "{:#x} exits with another stack pointer",
                function.start
            );
            counts.insert(function.start, Counts { entries, exits });
        }
        counts
    }
}

fn file_offset(parsed: &ElfFile64<'_, LE>, address: u64) -> usize {
    let holds = |segment: &object::read::elf::ElfSegment64<'_, '_, LE>| {
        (segment.address()..segment.address() + segment.size()).contains(&address)
    };
    let segment = parsed.segments().find(holds).unwrap();
    (segment.file_range().0 + address - segment.address()) as usize
}

/// Loads `segment` at `address`, in place of the last note.
fn append_segment(parsed: &ElfFile64<'_, LE>, copy: &mut Vec<u8>, address: u64, segment: &[u8]) {
    let offset = (copy.len() as u64).next_multiple_of(SEGMENT_ALIGNMENT);
    copy.resize(offset as usize, 0);
    copy.extend(segment);
    let header = elf::ProgramHeader64 {
        p_type: U32::new(LE, elf::PT_LOAD),
        p_flags: U32::new(LE, elf::PF_R | elf::PF_W | elf::PF_X),
        p_offset: U64::new(LE, offset),
        p_vaddr: U64::new(LE, address),
        p_paddr: U64::new(LE, address),
        p_filesz: U64::new(LE, segment.len() as u64),
        p_memsz: U64::new(LE, segment.len() as u64),
        p_align: U64::new(LE, 4096),
    };
    let header = object::bytes_of(&header);
    let note = parsed
        .elf_program_headers()
        .iter()
        .rposition(|header| header.p_type(LE) == elf::PT_NOTE)
        .unwrap();
    let start = parsed.elf_header().e_phoff(LE) as usize + note * header.len();
    copy[start..start + header.len()].copy_from_slice(header);
}

fn counting_hook(arch: Arch, hook: Hook, at: u64, counters: u64) -> Vec<u8> {
    let (count, stack_bytes) = match hook {
        Hook::Entry { stack_bytes } => (counters, stack_bytes),
        _ => (counters + 16, 0),
    };
    match arch {
        Arch::X86_64 => x86_64_hook(at, count, stack_bytes),
        Arch::AArch64 => aarch64_hook(at, count),
    }
}

fn x86_64_hook(at: u64, count: u64, stack_bytes: u32) -> Vec<u8> {
    let mut code = vec![0x48, 0x8d, 0x64, 0x24, 0x80]; // lea rsp, [rsp - 128]
    code.extend([0x9c, 0x50, 0x48, 0x8d, 0x05]); // pushf; push rax; lea rax, [rip + count]
    code.extend((count.wrapping_sub(at + code.len() as u64 + 4) as u32).to_le_bytes());
    code.extend([0x48, 0xff, 0x00]); // inc qword [rax]
    code.extend([0x48, 0x01, 0x60, 0x08]); // add [rax + 8], rsp
    code.extend([0x48, 0x81, 0x40, 0x08]); // add qword [rax + 8], stack_bytes
    code.extend(stack_bytes.to_le_bytes());
    code.extend([0x58, 0x9d]); // pop rax; popf
    code.extend([0x48, 0x8d, 0xa4, 0x24, 0x80, 0, 0, 0]); // lea rsp, [rsp + 128]
    code
}

fn aarch64_hook(at: u64, count: u64) -> Vec<u8> {
    let pages = (count >> 12).wrapping_sub((at + 4) >> 12) as u32;
    let words = [
        0xa9bf_07e0,                                                    // stp x0, x1, [sp, -16]!
        0x9000_0000 | (pages & 3) << 29 | (pages >> 2 & 0x7_ffff) << 5, // adrp x0, count
        0x9100_0000 | (count as u32 & 0xfff) << 10,                     // add x0, x0, :lo12:count
        0xf940_0001,                                                    // ldr x1, [x0]
        0x9100_0421,                                                    // add x1, x1, 1
        0xf900_0001,                                                    // str x1, [x0]
        0xf940_0401,                                                    // ldr x1, [x0, 8]
        0x8b21_63e1,                                                    // add x1, sp, x1
        0xf900_0401,                                                    // str x1, [x0, 8]
        0xa8c1_07e0,                                                    // ldp x0, x1, [sp], 16
    ];
    words.into_iter().flat_map(u32::to_le_bytes).collect()
}
