//! Writes the unwind information of stubs, for the program's own backtraces and exceptions.
//!
//! A stub is described as a signal frame that has interrupted the original function. So the function's own
//! rules and landing pads serve from there on, and none has to be copied.

use std::ops::Range;

use gimli::constants::*;
use taillight_builder::added_code::StubRow;

use super::hook_code::{RESUME_REGISTER, SAVED_REGISTER, STACK_REGISTER};

/// libgcc tells frames apart by their CFAs, so a stub's is this far above the function's stack pointer.
const CFA_OFFSET: u32 = 8;
const DATA_ALIGNMENT: i8 = -8;
const PC_RELATIVE: u8 = DW_EH_PE_pcrel.0 | DW_EH_PE_sdata4.0;

/// One function's stub.
pub struct StubCode<'a> {
    /// From the first stub.
    pub offsets: Range<u32>,
    pub rows: &'a [StubRow],
}

/// Appends an `.eh_frame` and its `.eh_frame_hdr` to `area`, in which the stubs start at `stubs_at`.
/// Returns where the latter starts. `bias` is that of the patched file.
pub fn append<'a>(
    area: &mut Vec<u8>,
    stubs_at: usize,
    stubs: impl Iterator<Item = StubCode<'a>>,
    bias: u64,
) -> usize {
    area.resize(area.len().next_multiple_of(8), 0);
    let common = area.len();
    append_entry(area, append_common);
    let mut index = Vec::new();
    for stub in stubs {
        let start = stubs_at + stub.offsets.start as usize;
        index.extend([start, area.len()]);
        append_entry(area, |area| {
            area.extend(distance(common, area.len()));
            area.extend(distance(area.len(), start));
            area.extend((stub.offsets.len() as u32).to_le_bytes());
            // No augmentation data.
            area.push(0);
            append_rows(area, &stub, bias);
        });
    }
    area.extend(0_u32.to_le_bytes());

    let header = area.len();
    area.extend([
        1,
        PC_RELATIVE,
        DW_EH_PE_udata4.0,
        DW_EH_PE_datarel.0 | DW_EH_PE_sdata4.0,
    ]);
    area.extend(distance(area.len(), common));
    area.extend((index.len() as u32 / 2).to_le_bytes());
    area.extend(
        index
            .into_iter()
            .flat_map(|offset| distance(header, offset)),
    );
    header
}

fn distance(from: usize, to: usize) -> [u8; 4] {
    (to.wrapping_sub(from) as u32).to_le_bytes()
}

/// Appends a CIE or an FDE, with its length and padding.
fn append_entry(area: &mut Vec<u8>, append_contents: impl FnOnce(&mut Vec<u8>)) {
    let start = area.len();
    area.extend([0; 4]);
    append_contents(area);
    area.resize(area.len().next_multiple_of(8), DW_CFA_nop.0);
    let length = distance(start + 4, area.len());
    area[start..start + 4].copy_from_slice(&length);
}

fn append_common(area: &mut Vec<u8>) {
    const VERSION: u8 = 1;
    const CODE_ALIGNMENT: u8 = 1;
    area.extend([0, 0, 0, 0, VERSION]);
    area.extend(b"zRS\0");
    area.extend([CODE_ALIGNMENT, DATA_ALIGNMENT as u8 & 0x7f, RESUME_REGISTER]);
    area.extend([1, PC_RELATIVE]);
    area.extend([DW_CFA_def_cfa.0, STACK_REGISTER, CFA_OFFSET as u8]);
    area.extend([DW_CFA_val_offset.0, STACK_REGISTER, 1]);
}

/// A stub's rows are less than 64 bytes apart, and it moves the stack pointer by less than 16 kB.
fn append_rows(area: &mut Vec<u8>, stub: &StubCode, bias: u64) {
    let mut offset = stub.offsets.start;
    let mut stack_bytes = 0;
    let mut original = None;
    for row in stub.rows {
        area.push(DW_CFA_advance_loc.0 | (row.offset - offset) as u8);
        offset = row.offset;
        if row.stack_bytes != stack_bytes {
            stack_bytes = row.stack_bytes;
            let cfa_offset = stack_bytes + CFA_OFFSET;
            area.extend([
                DW_CFA_def_cfa_offset.0,
                cfa_offset as u8 | 0x80,
                (cfa_offset >> 7) as u8,
            ]);
            match SAVED_REGISTER {
                Some(register) if stack_bytes > 0 => area.extend([DW_CFA_offset.0 | register, 2]),
                Some(register) => area.push(DW_CFA_restore.0 | register),
                None => {}
            }
        }
        if original.replace(row.original) != Some(row.original) {
            area.extend([DW_CFA_val_expression.0, RESUME_REGISTER, 9, DW_OP_const8u.0]);
            area.extend(row.original.wrapping_add(bias).to_le_bytes());
        }
    }
}
