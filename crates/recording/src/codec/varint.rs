//! LEB128 numbers, with short cuts for the one- and two-byte ones that make up most of a chunk.

/// Appends `value`.
#[inline(always)]
pub fn put(bytes: &mut Vec<u8>, value: u64) {
    if value < 0x80 {
        bytes.push(value as u8);
    } else if value < 0x4000 {
        bytes.extend_from_slice(&[value as u8 | 0x80, (value >> 7) as u8]);
    } else {
        put_long(bytes, value);
    }
}

#[inline(never)]
fn put_long(bytes: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
}

/// Reads the number at `at`, and moves `at` past it.
#[inline(always)]
pub fn take(bytes: &[u8], at: &mut usize) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.get(*at)?;
        *at += 1;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

/// As [`take`], for time steps. Whether one takes one byte or two is random, so a branch on that
/// would often be mispredicted.
#[inline(always)]
pub fn take_noisy(bytes: &[u8], at: &mut usize) -> Option<u64> {
    match (bytes.get(*at), bytes.get(at.wrapping_add(1))) {
        (Some(&low), Some(&high)) if low & high < 0x80 => {
            let more = low >> 7;
            *at += 1 + usize::from(more);
            Some(u64::from(low & 0x7f) | u64::from(high & more.wrapping_neg()) << 7)
        }
        _ => take(bytes, at),
    }
}

/// Makes small differences of either sign small numbers.
#[inline(always)]
pub fn zigzag(difference: i32) -> u64 {
    u64::from((difference << 1 ^ difference >> 31) as u32)
}

#[inline(always)]
pub fn unzigzag(value: u64) -> i32 {
    (value as u32 >> 1) as i32 ^ -(value as i32 & 1)
}

#[inline(always)]
pub fn wide_zigzag(value: i64) -> u64 {
    (value << 1 ^ value >> 63) as u64
}

#[inline(always)]
pub fn wide_unzigzag(value: u64) -> i64 {
    (value >> 1) as i64 ^ -(value as i64 & 1)
}

/// The bytes that `value` takes.
pub fn size(value: u64) -> u64 {
    u64::from((value | 1).ilog2() / 7 + 1)
}
