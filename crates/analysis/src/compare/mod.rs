//! Decides whether a change made a program faster, for `taillight diff` and `taillight compare`.
//!
//! A *side* is a set of runs of one build or command, and each later side is compared with the first.
//! The unit of evidence is the run: each run gives one value of each *figure*, such as its wall time.
//!
//! | Module | Its job |
//! | --- | --- |
//! | `figure` | Names what is compared |
//! | `side` | Takes the figures from each run |
//! | `pair` | Lines up a figure's values on two sides |
//! | `interval` | The confidence interval of a ratio, or of a difference |
//! | `error_rate` | How often a verdict may be wrong, also when a comparison stops early |
//! | `caveats` | Warns of unfair comparisons |
//! | `gate` | Judges figures against the user's limits |
//! | `comparison` | Gives each figure a verdict |
//! | `overlay` | Pairs two sides' call trees and histograms, for the HTML page |

mod caveats;
mod comparison;
mod error_rate;
mod figure;
mod gate;
mod interval;
pub mod overlay;
mod pair;
mod side;

pub use self::comparison::{Comparison, Row, Verdict, compare};
pub use self::error_rate::{ERROR_RATE, LOOKS, error_rate_of_look};
pub use self::figure::{Category, Metric};
pub use self::gate::check::{Check, Outcome};
pub use self::gate::result::GateResult;
pub use self::gate::{Condition, Direction, Gate, Limit, Scale};
pub use self::interval::{Change, RatioInterval};
pub use self::side::Side;
