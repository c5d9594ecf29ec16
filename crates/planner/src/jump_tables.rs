//! Finds the targets of jump tables whose entries are 32-bit offsets from the table's start.
//! Tables of pointers need no search, since the survey reads every pointer.
//!
//! Each address of data that a function with an indirect jump takes is tried as a table, for as
//! long as its entries land on instructions. Finding the bound check instead would be exact when
//! it worked, but compilers drop the check when they can prove it.

use crate::elf::ElfFile;
use crate::frames::part_at;
use crate::join::join;
use crate::refusal::FileRefusal;
use crate::survey::{Crossing, DataReference, Survey};

const ENTRY_BYTES: u64 = 4;

/// Adds the tables' targets to the survey, and marks each part that takes the address of a table.
pub fn find(file: &ElfFile<'_>, survey: &mut Survey) -> Result<(), FileRefusal> {
    let candidates = candidates(survey);
    // Tables do not overlap, so together they have far fewer entries than the file has bytes.
    let mut entries_left: usize = file
        .sections
        .iter()
        .map(|section| section.bytes.len())
        .sum();
    for &DataReference { part, address } in &candidates {
        let next = candidates.partition_point(|other| other.address <= address);
        let next_table = candidates.get(next).map_or(u64::MAX, |other| other.address);
        for (index, &entry) in file.bytes_from(address).as_chunks().0.iter().enumerate() {
            entries_left = entries_left
                .checked_sub(1)
                .ok_or_else(|| FileRefusal::malformed("its jump tables overlap"))?;
            let target = address.wrapping_add_signed(i32::from_le_bytes(entry).into());
            // Clang points a case that cannot happen at the end of the function.
            if !survey.instruction_starts.contains(target) && target != survey.parts[part].code.end
            {
                break;
            }
            survey.fixed_targets.insert(target);
            // Entries past here may be another table's, read against the wrong start.
            if address + index as u64 * ENTRY_BYTES >= next_table {
                continue;
            }
            survey.has_offset_table[part] = true;
            let is_in_cold_part = part_at(&survey.parts, target)
                .is_some_and(|to| to != part && !survey.parts[to].starts_without_frame());
            if is_in_cold_part {
                survey.crossings.push(Crossing {
                    from: part,
                    target,
                    is_conditional: true,
                });
            }
        }
    }
    Ok(())
}

/// The data that is referred to by functions with an indirect jump, sorted by address.
fn candidates(survey: &mut Survey) -> Vec<DataReference> {
    let joined = join(survey);
    let mut function_may_switch = vec![false; survey.parts.len()];
    for (part, &may_switch) in survey.may_switch.iter().enumerate() {
        function_may_switch[joined.root_of(part)] |= may_switch;
    }
    let mut candidates = std::mem::take(&mut survey.data_references);
    candidates.retain(|reference| function_may_switch[joined.root_of(reference.part)]);
    candidates.sort_by_key(|reference| (reference.address, reference.part));
    candidates.dedup_by_key(|reference| (reference.address, reference.part));
    candidates
}
