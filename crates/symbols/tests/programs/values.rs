// Functions whose parameters tests/values.rs looks up. None is run.
use std::hint::black_box;

#[repr(C)]
pub struct Request {
    id: u64,
    sizes: Sizes,
}

#[repr(C)]
pub struct Sizes(u16, i32);

#[inline(never)]
pub fn serve(name: &str, request: &Request, retries: u8) -> isize {
    black_box((name, request.id, request.sizes.0, request.sizes.1, request, retries));
    black_box(-1)
}

#[inline(never)]
pub fn after_option(limit: Option<u32>, count: usize) {
    black_box((limit, count));
}

fn main() {
    let request = Request { id: 1, sizes: Sizes(2, 3) };
    black_box(black_box(serve as fn(&str, &Request, u8) -> isize)("a", &request, 3));
    black_box(after_option as fn(Option<u32>, usize))(None, 1);
}
