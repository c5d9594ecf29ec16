//! Names as users type them.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use wildmatch::WildMatch;

/// Globs with `*` and `?`. Brackets are literal, since C++ names hold them.
#[derive(Default)]
pub struct Patterns(Vec<(String, WildMatch, AtomicBool)>);

impl Patterns {
    pub fn new<S: AsRef<str>>(globs: impl IntoIterator<Item = S>) -> Self {
        Self(
            globs
                .into_iter()
                .map(|glob| {
                    (
                        glob.as_ref().into(),
                        WildMatch::new(glob.as_ref()),
                        false.into(),
                    )
                })
                .collect(),
        )
    }

    /// A C++ function matches with or without its parameters.
    pub fn matches(&self, name: &str) -> bool {
        let bare = without_parameters(name);
        let matching = self
            .0
            .iter()
            .filter(|(_, glob, _)| glob.matches(name) || glob.matches(bare));
        matching
            .map(|(_, _, matched)| matched.store(true, Relaxed))
            .count()
            > 0
    }

    /// The globs that have matched nothing so far.
    pub fn unmatched(&self) -> impl Iterator<Item = &str> {
        self.0
            .iter()
            .filter(|(_, _, matched)| !matched.load(Relaxed))
            .map(|(text, ..)| text.as_str())
    }
}

pub(crate) fn without_parameters(name: &str) -> &str {
    let mut depth = 0;
    let end = name.rfind(')').map_or(0, |at| at + 1);
    let start = name[..end].char_indices().rev().find(|&(_, character)| {
        depth += i32::from(character == ')') - i32::from(character == '(');
        depth == 0
    });
    start
        .filter(|_| !name[end..].contains("::"))
        .map_or(name, |(at, _)| &name[..at])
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
