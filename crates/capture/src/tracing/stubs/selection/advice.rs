//! Gathers what there is to say of the functions that flags name. A glob can match thousands of
//! functions, so each remark is made once, for all that it applies to.

use std::collections::{BTreeMap, BTreeSet};

/// A warning with more functions than this gives only the number of the rest.
const MOST_NAMES: usize = 4;

#[derive(Default)]
pub struct Advice {
    functions_by_remark: BTreeMap<String, BTreeSet<String>>,
}

impl Advice {
    /// `remark` is the rest of a sentence that begins with the function's name.
    pub(super) fn add(&mut self, function: String, remark: String) {
        let functions = self.functions_by_remark.entry(remark).or_default();
        functions.insert(function);
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.functions_by_remark.iter().map(|(remark, functions)| {
            let named = Vec::from_iter(functions.iter().take(MOST_NAMES).map(String::as_str));
            let mut warning = format!("{} {remark}", named[0]);
            if named.len() > 1 {
                warning += &format!(". The same goes for {}", named[1..].join(", "));
            }
            if functions.len() > named.len() {
                warning += &format!(" and {} more", functions.len() - named.len());
            }
            warning
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remark_is_made_once_with_a_few_names() {
        let mut advice = Advice::default();
        for (functions, remark) in [("fedcbaa", "is long"), ("xy", "is odd"), ("z", "is short")] {
            for function in functions.chars() {
                advice.add(function.into(), remark.into());
            }
        }
        assert_eq!(
            Vec::from_iter(advice.warnings()),
            [
                "a is long. The same goes for b, c, d and 2 more",
                "x is odd. The same goes for y",
                "z is short"
            ]
        );
    }
}
