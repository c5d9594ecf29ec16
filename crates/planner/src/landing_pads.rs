//! Reads the landing pads of a function's exception table (its LSDA, in `.gcc_except_table`).

use gimli::{DwEhPe, EndianSlice, LittleEndian, Reader, constants};

use crate::elf::ElfFile;

type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// The addresses where an exception resumes the part that starts at `part_start`.
/// A table of over `max_call_sites` entries is an error.
pub fn landing_pads(
    file: &ElfFile<'_>,
    lsda: u64,
    part_start: u64,
    max_call_sites: u64,
) -> gimli::Result<Vec<u64>> {
    let mut reader = Slice::new(file.bytes_from(lsda), LittleEndian);

    let base_encoding = DwEhPe(reader.read_u8()?);
    let base = if base_encoding.is_absent() {
        part_start
    } else {
        let value = read_value(&mut reader, base_encoding)?;
        match base_encoding.application() {
            constants::DW_EH_PE_absptr => value,
            constants::DW_EH_PE_pcrel => value.wrapping_add(lsda + 1),
            _ => return Err(gimli::Error::UnsupportedPointerEncoding),
        }
    };
    let has_type_table = !DwEhPe(reader.read_u8()?).is_absent();
    if has_type_table {
        reader.read_uleb128()?;
    }

    let encoding = DwEhPe(reader.read_u8()?);
    let table_bytes = reader.read_uleb128()?;
    let mut table = reader.split(table_bytes as usize)?;
    let mut pads = Vec::new();
    for _ in 0..=max_call_sites {
        if table.is_empty() {
            return Ok(pads);
        }
        let _call_start = read_value(&mut table, encoding)?;
        let _call_length = read_value(&mut table, encoding)?;
        let pad_offset = read_value(&mut table, encoding)?;
        let _action = table.read_uleb128()?;
        if pad_offset != 0 {
            pads.push(base.wrapping_add(pad_offset));
        }
    }
    Err(gimli::Error::BadLength)
}

fn read_value(reader: &mut Slice<'_>, encoding: DwEhPe) -> gimli::Result<u64> {
    match encoding.format() {
        constants::DW_EH_PE_uleb128 => reader.read_uleb128(),
        constants::DW_EH_PE_udata4 => reader.read_u32().map(u64::from),
        constants::DW_EH_PE_sdata4 => reader.read_i32().map(|value| value as u64),
        constants::DW_EH_PE_absptr | constants::DW_EH_PE_udata8 | constants::DW_EH_PE_sdata8 => {
            reader.read_u64()
        }
        _ => Err(gimli::Error::UnsupportedPointerEncoding),
    }
}
