//! Matches names as users type them, and suggests names when none matches.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use taillight_recording::folded_parts;
use wildmatch::WildMatch;

/// A name is suggested if its Jaro-Winkler similarity to the typed text is above this.
const LEAST_SIMILARITY: f64 = 0.75;
/// What a name gains in similarity by containing the typed text.
const CONTAINS_BONUS: f64 = 0.8;
const MOST_SUGGESTIONS: usize = 4;

struct Pattern {
    typed: String,
    glob: WildMatch,
    has_matched: AtomicBool,
}

/// Globs with `*` and `?`. Brackets are literal, since C++ names hold them.
#[derive(Default)]
pub struct Patterns {
    patterns: Vec<Pattern>,
}

impl Patterns {
    pub fn new<S: AsRef<str>>(globs: impl IntoIterator<Item = S>) -> Self {
        let pattern = |glob: S| Pattern {
            typed: glob.as_ref().into(),
            glob: WildMatch::new(glob.as_ref()),
            has_matched: AtomicBool::new(false),
        };
        Self {
            patterns: globs.into_iter().map(pattern).collect(),
        }
    }

    /// Whether any glob matches. A C++ function matches with or without its parameters, and folded
    /// functions by any of their names.
    pub fn matches(&self, name: &str) -> bool {
        let bare_name = without_parameters(name);
        let mut matches = folded_parts(name).any(|part| self.matches(part));
        for pattern in &self.patterns {
            if pattern.glob.matches(name) || pattern.glob.matches(bare_name) {
                pattern.has_matched.store(true, Relaxed);
                matches = true;
            }
        }
        matches
    }

    /// Whether any glob is written for a function with no symbol, as in `libz.so.1+0x1a40`.
    pub fn has_address(&self) -> bool {
        (self.patterns.iter()).any(|pattern| pattern.typed.contains("+0x"))
    }

    /// The globs that have matched nothing so far.
    pub fn unmatched(&self) -> impl Iterator<Item = &str> {
        let unmatched = self
            .patterns
            .iter()
            .filter(|pattern| !pattern.has_matched.load(Relaxed));
        unmatched.map(|pattern| pattern.typed.as_str())
    }
}

/// A C++ name without its list of parameters and what follows that, such as `const`.
pub(crate) fn without_parameters(name: &str) -> &str {
    let Some(close) = name.rfind(')') else {
        return name;
    };
    // Parentheses before a `::` are part of a scope, as in `(anonymous namespace)::poll`.
    if name[close..].contains("::") {
        return name;
    }
    let mut depth = 0;
    for (at, character) in name[..=close].char_indices().rev() {
        match character {
            ')' => depth += 1,
            '(' => depth -= 1,
            _ => {}
        }
        if depth == 0 {
            return &name[..at];
        }
    }
    name
}

/// The few of `names` that most resemble `typed`, the nearest first.
pub fn near<'a>(typed: &str, names: impl Iterator<Item = &'a str>) -> Vec<String> {
    #[derive(PartialEq)]
    struct Candidate<'a> {
        similarity: f64,
        name: &'a str,
    }

    let mut candidates = Vec::new();
    for name in names {
        // Compilers name their copies of a function like `parse.constprop.0`.
        let bonus = if name.split('.').next() == Some(typed) {
            2.0 * CONTAINS_BONUS
        } else if name.contains(typed) {
            CONTAINS_BONUS
        } else {
            0.0
        };
        let similarity = strsim::jaro_winkler(typed, name) + bonus;
        if similarity > LEAST_SIMILARITY {
            candidates.push(Candidate { similarity, name });
        }
    }
    candidates.sort_by(|a, b| {
        b.similarity
            .total_cmp(&a.similarity)
            .then(a.name.cmp(b.name))
    });
    candidates.dedup();
    candidates.truncate(MOST_SUGGESTIONS);
    candidates
        .iter()
        .map(|candidate| candidate.name.to_owned())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_are_optional_and_brackets_are_literal() {
        let patterns = Patterns::new([
            "Ring::operator[]",
            "(anonymous namespace)::poll",
            "rte_*",
            "unused",
        ]);
        assert!(patterns.matches("Ring::operator[](unsigned long) const"));
        assert!(patterns.matches("(anonymous namespace)::poll(void (*)(int))"));
        assert!(patterns.matches("rte_rdtsc"));
        assert!(!patterns.matches("Ring::operator()(int)"));
        assert_eq!(patterns.unmatched().collect::<Vec<_>>(), ["unused"]);
    }
}
