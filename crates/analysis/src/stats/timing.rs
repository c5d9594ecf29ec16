//! The durations of calls, both with the hooks' cost subtracted and as recorded, and their JSON form.

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::distribution::{Distribution, Spread};

/// The durations of calls that were seen from entry to exit.
#[derive(Clone, Debug, Default)]
pub struct Durations {
    /// Without the hooks' cost.
    pub corrected: Distribution,
    /// The durations as recorded, with the hooks' cost still in them.
    pub raw: Distribution,
}

impl Durations {
    /// Durations from which nothing is subtracted.
    pub(crate) fn as_recorded(durations: &Distribution) -> Self {
        Self {
            corrected: durations.clone(),
            raw: durations.clone(),
        }
    }

    #[inline(always)]
    pub fn add(&mut self, corrected_ns: f64, raw_ns: u64) {
        self.corrected.add(corrected_ns);
        self.raw.add_whole(raw_ns);
    }

    pub fn merge(&mut self, other: &Self) {
        self.corrected.absorb(&other.corrected);
        self.raw.absorb(&other.raw);
    }

    pub fn count(&self) -> u64 {
        self.raw.count()
    }

    pub fn timing(&self) -> Timing {
        Timing {
            corrected: self.corrected.spread(),
            raw: self.raw.spread(),
        }
    }
}

/// The figures of some durations. It has none if nothing was timed from start to end.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Timing {
    corrected: Option<Spread>,
    raw: Option<Spread>,
}

impl Timing {
    /// The timing of durations from which nothing is subtracted.
    pub fn as_recorded(durations: &Distribution) -> Self {
        let spread = durations.spread();
        Self {
            corrected: spread,
            raw: spread,
        }
    }

    /// With these figures as those without the hooks' cost, if there are any.
    pub(crate) fn corrected_to(self, corrected: Option<Spread>) -> Self {
        Self {
            corrected: corrected.or(self.corrected),
            ..self
        }
    }

    /// The figures without the hooks' cost.
    pub fn corrected(&self) -> Option<Spread> {
        self.corrected
    }

    /// The figures as recorded.
    pub fn raw(&self) -> Option<Spread> {
        self.raw
    }

    /// Serializes only the figures as recorded, without the `raw_` in their names.
    pub fn serialize_as_recorded<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        serialize_spread(&mut map, "", self.raw())?;
        map.end()
    }
}

impl Serialize for Timing {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        serialize_spread(&mut map, "", self.corrected())?;
        serialize_spread(&mut map, "raw_", self.raw())?;
        map.end()
    }
}

/// Every key is written, with `null` where there is no figure.
fn serialize_spread<M: SerializeMap>(
    map: &mut M,
    prefix: &str,
    spread: Option<Spread>,
) -> Result<(), M::Error> {
    let key = |name: &str| format!("{prefix}{name}_ns");
    let hundredths = |ns: f64| (ns * 100.0).round() / 100.0;
    map.serialize_entry(&key("min"), &spread.map(|spread| spread.min))?;
    map.serialize_entry(&key("mean"), &spread.map(|spread| hundredths(spread.mean)))?;
    map.serialize_entry(
        &key("stddev"),
        &spread.map(|spread| hundredths(spread.stddev)),
    )?;
    map.serialize_entry(&key("p50"), &spread.map(|spread| spread.p50))?;
    map.serialize_entry(&key("p90"), &spread.map(|spread| spread.p90))?;
    map.serialize_entry(&key("p99"), &spread.map(|spread| spread.p99))?;
    map.serialize_entry(&key("p999"), &spread.map(|spread| spread.p999))?;
    map.serialize_entry(&key("max"), &spread.map(|spread| spread.max))
}
