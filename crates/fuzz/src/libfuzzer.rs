//! The entry points that libFuzzer calls. The environment variable `PARSER` names the parser to fuzz.

use std::sync::LazyLock;

use crate::reseal::mutate_chunk;

/// One mutation of a `.tl` file in this many ignores chunks, to exercise the reader's checks too.
const RAW_MUTATION_ODDS: u8 = 8;

static PARSER: LazyLock<String> = LazyLock::new(|| std::env::var("PARSER").expect("PARSER is set"));

unsafe extern "C" {
    fn LLVMFuzzerMutate(data: *mut u8, size: usize, max_size: usize) -> usize;
}

/// Applies libFuzzer's own mutations.
fn mutate(bytes: &mut Vec<u8>, max_size: usize) {
    let size = bytes.len().min(max_size);
    bytes.resize(max_size, 0);
    // SAFETY: `bytes` has `max_size` bytes, and libFuzzer writes no further.
    let size = unsafe { LLVMFuzzerMutate(bytes.as_mut_ptr(), size, max_size) };
    bytes.truncate(size);
}

/// Runs the parser on one input.
///
/// # Safety
/// `data` has `size` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn LLVMFuzzerTestOneInput(data: *const u8, size: usize) -> i32 {
    // SAFETY: the caller guarantees that `data` has `size` bytes.
    crate::feed(&PARSER, unsafe { std::slice::from_raw_parts(data, size) });
    0
}

/// Mutates one input in place, and returns its new size.
///
/// # Safety
/// `data` has `size` bytes, and room for `max_size`.
#[unsafe(no_mangle)]
unsafe extern "C" fn LLVMFuzzerCustomMutator(
    data: *mut u8,
    size: usize,
    max_size: usize,
    seed: u32,
) -> usize {
    // SAFETY: the caller guarantees that `data` has `size` bytes.
    let mut bytes = unsafe { std::slice::from_raw_parts(data, size) }.to_vec();
    let mut random = fastrand::Rng::with_seed(seed.into());
    let is_tl_file = matches!(PARSER.as_str(), "tl" | "analyses");
    let mut is_mutated = false;
    if is_tl_file && random.u8(..RAW_MUTATION_ODDS) != 0 {
        is_mutated = mutate_chunk(&mut bytes, &mut random, mutate).is_some();
    }
    if !is_mutated {
        mutate(&mut bytes, max_size);
    }
    bytes.truncate(max_size);
    // SAFETY: `data` has room for `max_size` bytes, and `bytes` is no longer.
    unsafe { data.copy_from(bytes.as_ptr(), bytes.len()) };
    bytes.len()
}
