//! The notes in a loaded module.

/// Used in place of the segment's alignment, which mold takes from its widest note. Notes that are
/// aligned to eight bytes parse correctly with this too.
const ALIGN: usize = 4;

/// The contents of each note of this owner and type. `owner` ends in a zero.
pub fn find<'a>(
    mut notes: &'a [u8],
    owner: &'a [u8],
    kind: usize,
) -> impl Iterator<Item = &'a [u8]> {
    let next = move || {
        let word = |at: usize| Some(u32::from_ne_bytes(*notes.get(at..)?.first_chunk()?) as usize);
        let start = (12 + word(0)?).checked_next_multiple_of(ALIGN)?;
        let end = start + word(4)?;
        // Not `==`, which would call the program's `memcmp`.
        let is_owner =
            word(0)? == owner.len() && notes.get(12..)?.iter().zip(owner).all(|(a, b)| a == b);
        let found = notes
            .get(start..end)
            .filter(|_| is_owner && word(8) == Some(kind));
        notes = notes
            .get(end.checked_next_multiple_of(ALIGN)?..)
            .unwrap_or_default();
        Some(found)
    };
    core::iter::from_fn(next).flatten()
}
