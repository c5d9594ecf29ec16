//! How often a comparison's verdict may be wrong.
//!
//! A comparison with no fixed number of runs checks its verdict at several *looks*, and stops at the
//! first clear one. Each look is another chance to be wrong, so the looks divide the error rate.

/// The probability that a confidence interval misses the true ratio.
pub const ERROR_RATE: f64 = 0.05;
/// The numbers of rounds after which there is a look. A round is one run of each side.
pub const LOOKS: [usize; 8] = [7, 14, 28, 56, 112, 224, 448, 896];

/// `None` if there is no look after this many rounds. The looks share half of the error rate, and the
/// other half is for the last verdict, when the time is up.
pub fn error_rate_of_look(rounds: usize) -> Option<f64> {
    LOOKS
        .contains(&rounds)
        .then_some(ERROR_RATE / 2.0 / LOOKS.len() as f64)
}
