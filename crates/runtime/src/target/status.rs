//! The thread's `status` file in `/proc`. Reading it takes only calls that the dynamic loader makes too.

use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;

use super::sys;

/// Room for the lines after a list of several thousand groups.
const BYTES: usize = 64 << 10;

/// The file's text, which is empty if it cannot be read.
pub struct Status(&'static [AtomicU8]);

impl Status {
    /// One thread at a time may hold one.
    pub fn read() -> Self {
        /// Not on the stack, because a hook may come here.
        static TEXT: [AtomicU8; BYTES] = [const { AtomicU8::new(0) }; BYTES];
        let length = sys::read_file(c"/proc/thread-self/status", &TEXT);
        Self(TEXT.get(..length).unwrap_or_default())
    }

    /// The decimal number after `key`.
    pub fn number(&self, key: &[u8]) -> Option<u32> {
        let is_key = |text: &[AtomicU8]| text.iter().zip(key).all(|(a, &b)| a.load(Relaxed) == b);
        let start = self.0.windows(key.len()).position(is_key)? + key.len();
        let digits = self.0.iter().skip(start);
        let digits = digits.map_while(|byte| (byte.load(Relaxed) as char).to_digit(10));
        Some(digits.fold(0, |number, digit| number * 10 + digit))
    }
}
