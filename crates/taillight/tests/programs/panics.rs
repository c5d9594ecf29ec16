//! Panics through a frame with a destructor, and catches that.

use std::hint::black_box;

struct Guard;

impl Drop for Guard {
    fn drop(&mut self) {
        println!("dropped");
    }
}

#[inline(never)]
fn check(number: u32) -> u32 {
    let _guard = Guard;
    assert!(number % 2 == 1);
    number
}

fn main() {
    std::panic::set_hook(Box::new(|_| {}));
    for number in 0..4 {
        println!("{}", std::panic::catch_unwind(|| check(black_box(number))).is_ok());
    }
}
