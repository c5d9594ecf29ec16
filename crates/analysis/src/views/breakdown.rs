//! Splits some samples by a key, such as their caller, for the views of samples and of system calls.

use std::hash::Hash;

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::passes::samples::profile::{Amount, SampleProfile};

/// The samples that share one key.
#[derive(Clone, Debug, Serialize)]
pub struct Part {
    pub name: String,
    pub samples: u64,
    /// Of all the profile's samples, by weight.
    pub share: f64,
}

/// Samples by key.
pub struct Breakdown<K> {
    amounts: FxHashMap<K, Amount>,
}

impl<K> Default for Breakdown<K> {
    fn default() -> Self {
        Self {
            amounts: FxHashMap::default(),
        }
    }
}

impl<K: Eq + Hash> Breakdown<K> {
    pub fn add(&mut self, key: K, amount: Amount) {
        *self.amounts.entry(key).or_default() += amount;
    }

    /// The largest first.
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
