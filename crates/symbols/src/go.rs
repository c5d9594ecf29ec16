//! Reads the functions in the `pclntab` of a 64-bit, little-endian program from Go 1.18 or later.
//!
//! The layout is that of `pcHeader`, `functab` and `_func` in Go's runtime.

use std::ops::Range;

/// The names of the table's section. A position-independent program uses the second.
pub const SECTIONS: [&str; 2] = [".gopclntab", ".data.rel.ro.gopclntab"];

/// The table's first word, from Go 1.18 and from Go 1.20.
const MAGICS: [u32; 2] = [0xffff_fff0, 0xffff_fff1];
// Offsets in the header.
const FUNCTION_COUNT: usize = 8;
const TEXT_START: usize = 24;
const NAMES_OFFSET: usize = 32;
const FUNCTIONS_OFFSET: usize = 64;
/// An entry is a function's offset in the text, and the offset of its `_func`. One more ends the last function.
const ENTRY_BYTES: usize = 8;
const NAME_IN_FUNC: usize = 4;
const LONGEST_NAME: usize = 1024;

pub struct Function<'a> {
    pub extent: Range<u64>,
    pub name: &'a [u8],
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

/// The functions in `table`, up to the first damaged entry. `text_start` is used if the header's own
/// start of text is 0, which means that the loader fills it in.
pub fn functions(table: &[u8], text_start: u64) -> Option<impl Iterator<Item = Function<'_>>> {
    if !MAGICS.contains(&u32_at(table, 0)?) {
        return None;
    }
    let text_start = u64_at(table, TEXT_START)
        .filter(|&start| start != 0)
        .unwrap_or(text_start);
    let names = table.get(u64_at(table, NAMES_OFFSET)? as usize..)?;
    let entries = table.get(u64_at(table, FUNCTIONS_OFFSET)? as usize..)?;
    let function = move |index: usize| {
        let entry = index * ENTRY_BYTES;
        let address = |entry| text_start.checked_add(u32_at(entries, entry)?.into());
        let func = u32_at(entries, entry + size_of::<u32>())? as usize;
        let name = names.get(u32_at(entries, func + NAME_IN_FUNC)? as usize..)?;
        let length = name
            .iter()
            .take(LONGEST_NAME)
            .take_while(|&&byte| byte != 0)
            .count();
        Some(Function {
            extent: address(entry)?..address(entry + ENTRY_BYTES)?,
            name: &name[..length],
        })
    };
    Some((0..u64_at(table, FUNCTION_COUNT)? as usize).map_while(function))
}
