//! Shortens the names of C++ and Rust functions, alone or within a line of text.
//!
//! Template arguments go first, then parameters and return types, and then the outer parts of paths. The
//! method goes last, since a reader needs it most.

use unicode_width::UnicodeWidthStr;

use crate::table::cut;

const ANONYMOUS_NAMESPACE: &str = "(anonymous namespace)::";
/// The operators whose spelling has a bracket, the longest first.
const OPERATORS: [&str; 13] = [
    "<<=", ">>=", "<=>", "->*", "<<", ">>", "<=", ">=", "->", "()", "[]", "<", ">",
];
/// What the demangler writes after a C++ method's parameters.
const QUALIFIERS: [&str; 4] = [" const", " volatile", " &&", " &"];

/// `text` in at most `width` columns.
pub fn fit(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.into();
    }
    let text = brief(text);
    for segments in [usize::MAX, 3, 2, 1] {
        let shorter = with_last_segments(&text, segments);
        if shorter.width() <= width {
            return shorter;
        }
    }
    cut(&with_last_segments(&text, 1), width)
}

/// `text` without the template arguments, the parameters and the return types of the names in it.
pub fn brief(text: &str) -> String {
    let text = text.replace(ANONYMOUS_NAMESPACE, "");
    let mut kept = String::new();
    let mut rest = text.as_str();
    let mut is_template = false;
    while let Some(character) = rest.chars().next() {
        let follows_name =
            kept.ends_with(|last: char| last.is_alphanumeric() || "_}]".contains(last));
        if let Some(operator) = operator_at(&kept, rest) {
            kept += operator;
            rest = &rest[operator.len()..];
            if let Some(group) = Group::at(rest.trim_start(), '<', '>') {
                rest = group.after;
            }
            rest = Group::at(rest, '(', ')').map_or(rest, |group| without_qualifiers(group.after));
        } else if let Some(group) = Group::at(rest, '<', '>') {
            if follows_name {
                is_template = group.after.starts_with('(');
            } else if kept.ends_with("::") && is_turbofish(&group) {
                kept.truncate(kept.len() - "::".len());
            } else if group.after.starts_with("::") {
                kept += &brief(self_type(group.inside));
            } else {
                kept += &rest[..rest.len() - group.after.len()];
            }
            rest = group.after;
        } else if rest.starts_with(" [clone ")
            && let Some(group) = Group::at(&rest[1..], '[', ']')
        {
            rest = group.after;
        } else if follows_name && let Some(group) = Group::at(rest, '(', ')') {
            if std::mem::take(&mut is_template) {
                drop_return_type(&mut kept);
            }
            rest = without_qualifiers(group.after);
        } else {
            kept.push(character);
            rest = &rest[character.len_utf8()..];
        }
    }
    kept
}

/// Text between a pair of brackets.
struct Group<'a> {
    inside: &'a str,
    after: &'a str,
}

impl<'a> Group<'a> {
    /// `None` unless `text` starts with a bracket that is closed. The ` < ` between two frames is no bracket.
    fn at(text: &'a str, open: char, close: char) -> Option<Self> {
        let inside = text
            .strip_prefix(open)
            .filter(|rest| !rest.starts_with(' '))?;
        let mut depth = 1;
        for (index, character) in inside.char_indices() {
            if character == open {
                depth += 1;
            } else if character == close && !inside[..index].ends_with('-') {
                depth -= 1;
                if depth == 0 {
                    return Some(Self {
                        inside: &inside[..index],
                        after: &inside[index + 1..],
                    });
                }
            }
        }
        None
    }
}

/// Whether a group after `::` holds Rust's type arguments, and not an `impl` or Python's `<module>:file`.
fn is_turbofish(group: &Group) -> bool {
    let is_python = group.after.starts_with(':') && !group.after.starts_with("::");
    !group.inside.starts_with("impl ") && !is_python
}

fn operator_at(before: &str, text: &str) -> Option<&'static str> {
    let mut operators = OPERATORS.into_iter();
    (before.ends_with("operator")).then(|| operators.find(|operator| text.starts_with(operator)))?
}

/// Removes the return type before the function template's name that ends `text`. The demangler writes a
/// return type only for templates.
fn drop_return_type(text: &mut String) {
    const TYPE_PREFIXES: [&str; 4] = ["unsigned ", "signed ", "long ", "const "];
    let Some(name_start) = text.rfind(' ').map(|space| space + 1) else {
        return;
    };
    let before = text[..name_start].trim_end_matches([' ', '&', '*']);
    let before = before.strip_suffix(" const").unwrap_or(before);
    let mut before = before.trim_end_matches(|character| !" (".contains(character));
    // A constructor has no return type, and the word before it may be part of a sentence.
    let word = text[before.len()..name_start].trim_end();
    if ["in", "<", "running", "by", "of", "under", ""].contains(&word) {
        return;
    }
    while let Some(shorter) = (TYPE_PREFIXES.iter()).find_map(|word| before.strip_suffix(word)) {
        before = shorter;
    }
    text.drain(before.len()..name_start);
}

fn without_qualifiers(text: &str) -> &str {
    QUALIFIERS.iter().fold(text, |text, qualifier| {
        text.strip_prefix(qualifier).unwrap_or(text)
    })
}

/// `Type` of Rust's `Type as Trait` or `impl Trait for Type`.
fn self_type(qualified: &str) -> &str {
    match qualified.strip_prefix("impl ") {
        Some(rest) => rest.rsplit_once(" for ").map_or(rest, |(_, name)| name),
        None => qualified
            .rsplit_once(" as ")
            .map_or(qualified, |(name, _)| name),
    }
}

/// Leaves each path in `text` its last `count` named segments. A closure is not named.
fn with_last_segments(text: &str, count: usize) -> String {
    let shorten = |word: &str| {
        let segments = Vec::from_iter(word.split("::"));
        let is_named = |index: &usize| {
            !segments[*index].starts_with(['{', '$']) && !segments[*index].starts_with("operator()")
        };
        let mut named = (0..segments.len()).rev().filter(is_named);
        match named.nth(count.saturating_sub(1)) {
            Some(first @ 1..) => {
                let punctuation = &word[..word.len() - word.trim_start_matches(['(', '`']).len()];
                format!("{punctuation}…{}", segments[first..].join("::"))
            }
            _ => word.to_owned(),
        }
    };
    Vec::from_iter(text.split(' ').map(shorten)).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn template_arguments_and_parameters_go_and_the_method_stays() {
        for (name, expected) in [
            ("main", "main"),
            ("void sort<int>(int*) [clone .isra.0]", "sort"),
            (
                "std::vector<std::pair<int, long>, std::allocator<int> >::push_back(int const&)",
                "std::vector::push_back",
            ),
            (
                "std::map<int, int> const& ns::Table<int>::find<long>(long) const",
                "ns::Table::find",
            ),
            (
                "(anonymous namespace)::Pool::run()::{lambda(int)#1}::operator()(int) const",
                "Pool::run::{lambda#1}::operator()",
            ),
            (
                "Key<int>::operator<(Key<int> const&) const",
                "Key::operator<",
            ),
            ("Ptr<A>::operator->() const", "Ptr::operator->"),
            ("Log::operator<< <int>(int)", "Log::operator<<"),
            (
                "<app::Conn<S> as core::future::Future<Output = fn() -> u8>>::poll",
                "app::Conn::poll",
            ),
            (
                "core::ptr::drop_in_place::<Vec<u8>>",
                "core::ptr::drop_in_place",
            ),
            (
                "core::num::<impl u64>::wrapping_mul",
                "core::num::u64::wrapping_mul",
            ),
            ("py::<module>:/srv/app.py", "py::<module>:/srv/app.py"),
            ("unclosed<a", "unclosed<a"),
        ] {
            assert_eq!(brief(name), expected);
        }
    }

    #[test]
    fn the_words_around_names_stay() {
        assert_eq!(
            brief("  blocked in A<int>::get() < void run<A>(A&), on a pipe (3 times, <0.1%)"),
            "  blocked in A::get < run, on a pipe (3 times, <0.1%)"
        );
    }

    #[test]
    fn a_path_loses_its_outer_parts_only_as_needed() {
        let name = "service::http::Router<S>::dispatch::{{closure}}";
        assert_eq!(fit(name, 60), name);
        assert_eq!(
            fit(name, 45),
            "service::http::Router::dispatch::{{closure}}"
        );
        assert_eq!(fit(name, 30), "…Router::dispatch::{{closure}}");
        assert_eq!(fit(name, 25), "…dispatch::{{closure}}");
        assert_eq!(fit(name, 10), "…dispatch…");
    }
}
