//! How often a comparison's verdict, such as "faster" or "slower", may be wrong.
//!
//! A comparison with no fixed number of runs is a sequential test. It checks its verdict at several
//! *looks* (interim analyses), and stops at the first conclusive verdict. Each look is another chance
//! to be wrong, so the error rate is divided among the looks.

/// The probability that a confidence interval misses the true ratio, such as that of two
/// commands' wall times.
pub const ERROR_RATE: f64 = 0.05;
/// The numbers of rounds after which there is a look. A round runs each compared command once.
pub const LOOKS: [usize; 8] = [7, 14, 28, 56, 112, 224, 448, 896];

/// The error rate allowed at the look after `rounds` rounds, or `None` if there is no look then.
///
/// The looks share half of [`ERROR_RATE`] equally. The other half is for the final verdict, which is
/// given if the comparison reaches its time limit.
pub fn error_rate_of_look(rounds: usize) -> Option<f64> {
    LOOKS
        .contains(&rounds)
        .then_some(ERROR_RATE / 2.0 / LOOKS.len() as f64)
}
