//! What libFuzzer calls. `$PARSER` says which parser it fuzzes.

use std::sync::LazyLock;

use crate::reseal::reseal;

static PARSER: LazyLock<String> = LazyLock::new(|| std::env::var("PARSER").expect("PARSER is set"));

unsafe extern "C" {
    fn LLVMFuzzerMutate(data: *mut u8, size: usize, most: usize) -> usize;
}

fn mutate(bytes: &mut Vec<u8>, most: usize) {
    let size = bytes.len().min(most);
    bytes.resize(most, 0);
    // SAFETY: it stays within `most` bytes.
    let size = unsafe { LLVMFuzzerMutate(bytes.as_mut_ptr(), size, most) };
    bytes.truncate(size);
}

/// # Safety
/// `data` has `size` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn LLVMFuzzerTestOneInput(data: *const u8, size: usize) -> i32 {
    // SAFETY: the caller's promise.
    crate::feed(&PARSER, unsafe { std::slice::from_raw_parts(data, size) });
    0
}

/// # Safety
/// `data` has `size` bytes, and room for `most`.
#[unsafe(no_mangle)]
unsafe extern "C" fn LLVMFuzzerCustomMutator(
    data: *mut u8,
    size: usize,
    most: usize,
    seed: u32,
) -> usize {
    // SAFETY: the caller's promise.
    let mut bytes = unsafe { std::slice::from_raw_parts(data, size) }.to_vec();
    let mut random = fastrand::Rng::with_seed(seed.into());
    if !["tl", "analyses"].contains(&PARSER.as_str())
        || random.u8(..8) == 0
        || reseal(&mut bytes, &mut random, mutate).is_none()
    {
        mutate(&mut bytes, most);
    }
    bytes.truncate(most);
    // SAFETY: that many fit.
    unsafe { data.copy_from(bytes.as_ptr(), bytes.len()) };
    bytes.len()
}
