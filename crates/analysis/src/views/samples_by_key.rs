//! Splits some samples by a key, such as their caller, for the views of samples and of system calls.
//!
//! A sample's *weight* is how many of the sampled event it stands for, such as CPU nanoseconds.

use std::hash::Hash;

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::passes::samples::profile::{Amount, SampleProfile};

/// The samples that share one key.
#[derive(Clone, Debug, Serialize)]
pub struct Part {
    pub name: String,
    pub samples: u64,
    /// These samples' weight, as a fraction of the weight of all the profile's samples.
    pub share: f64,
}

/// The count and the weight of the samples that have each key.
pub struct SamplesByKey<K> {
    amounts: FxHashMap<K, Amount>,
}

impl<K> Default for SamplesByKey<K> {
    fn default() -> Self {
        Self {
            amounts: FxHashMap::default(),
        }
    }
}

impl<K: Eq + Hash> SamplesByKey<K> {
    pub fn add(&mut self, key: K, amount: Amount) {
        *self.amounts.entry(key).or_default() += amount;
    }

    /// One [`Part`] for each key, the largest share first. `name` gives the text for a key.
    pub fn parts(&self, profile: &SampleProfile, name: impl Fn(&K) -> String) -> Vec<Part> {
        let mut parts = Vec::new();
        for (key, &amount) in &self.amounts {
            parts.push(Part {
                name: name(key),
                samples: amount.samples,
                share: profile.share(amount),
            });
        }
        parts.sort_by(|a, b| {
            b.share
                .total_cmp(&a.share)
                .then_with(|| a.name.cmp(&b.name))
        });
        parts
    }
}
