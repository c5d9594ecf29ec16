//! The first side and one later side, and each figure's values on both.
//!
//! A *side* is the set of runs of one build or command. A *figure* is a number that each run gives,
//! such as its wall time.

use std::collections::BTreeMap;

use super::figure::{Figure, FigureKey};
use super::interval::{self, Change, Estimate, RunPairing};
use super::side::Side;

pub struct SidePair<'a> {
    pub before: &'a Side,
    pub after: &'a Side,
    pub after_index: usize,
    /// The largest relative change that counts as the same.
    pub threshold: f64,
}

/// One figure's value in each run that measured it. Neither side is empty.
pub struct FigureValues {
    pub before: Vec<f64>,
    pub after: Vec<f64>,
    pairing: RunPairing,
    /// The least change that one run can show.
    resolution: f64,
}

impl<'a> SidePair<'a> {
    pub fn new(sides: &'a [Side], after_index: usize, threshold: f64) -> Self {
        Self {
            before: &sides[0],
            after: &sides[after_index],
            after_index,
            threshold,
        }
    }

    pub fn sides(&self) -> [&'a Side; 2] {
        [self.before, self.after]
    }

    /// `None` if a side did not measure the figure.
    pub fn values(&self, key: &FigureKey) -> Option<FigureValues> {
        self.values_from(key, |figure| &figure.by_run)
    }

    /// The values of a traced time before the hooks' cost is subtracted. `None` for other figures.
    pub fn raw_values(&self, key: &FigureKey) -> Option<FigureValues> {
        if self.figures(key).all(|figure| figure.raw_by_run.is_empty()) {
            return None;
        }
        self.values_from(key, |figure| &figure.raw_by_run)
    }

    fn figures(&self, key: &FigureKey) -> impl Iterator<Item = &Figure> {
        let sides = self.sides().into_iter();
        sides.filter_map(move |side| side.figures.get(key))
    }

    fn values_from(
        &self,
        key: &FigureKey,
        by_run: fn(&Figure) -> &BTreeMap<usize, f64>,
    ) -> Option<FigureValues> {
        let values_on = |side: &Side| {
            let figure = side.figures.get(key);
            let mut values = Vec::new();
            for run in 0..side.runs() {
                match figure.and_then(|figure| by_run(figure).get(&run)) {
                    Some(&value) => values.push(value),
                    None if key.is_zero_if_absent() => values.push(0.0),
                    None => {}
                }
            }
            (!values.is_empty()).then_some(values)
        };
        let before = values_on(self.before)?;
        let after = values_on(self.after)?;
        let is_in_every_run =
            before.len() == self.before.runs() && after.len() == self.after.runs();
        let pairing = if is_in_every_run && self.before.took_turns_with(self.after) {
            RunPairing::ByRound
        } else {
            RunPairing::Independent
        };
        let resolutions = self.figures(key).map(|figure| figure.resolution);
        Some(FigureValues {
            before,
            after,
            pairing,
            resolution: resolutions.fold(0.0, f64::max),
        })
    }
}

impl FigureValues {
    /// The runs of the side that has fewer.
    pub fn runs(&self) -> usize {
        self.before.len().min(self.after.len())
    }

    pub fn estimate(&self, error_rate: f64) -> Estimate {
        interval::estimate(
            &self.before,
            &self.after,
            self.pairing,
            self.resolution,
            error_rate,
        )
    }

    /// Each side needs two runs.
    pub fn difference(&self, error_rate: f64) -> Change {
        interval::difference(
            &self.before,
            &self.after,
            self.pairing,
            self.resolution,
            error_rate,
        )
    }
}
