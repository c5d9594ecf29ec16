//! The WHAT of `--value FUNCTION:WHAT`.

use std::fmt;
use std::str::FromStr;

/// The highest `argN`. x86-64 passes this many integers in registers.
const MAX_POSITION: usize = 6;

/// A return value or a parameter, with a path of members from there. It displays as it was typed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ValueName {
    typed: String,
    pub(super) root: Root,
    pub(super) members: Vec<String>,
    pub(super) is_text: bool,
}

/// Where a path starts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Root {
    Return,
    /// `arg1` is 0.
    Position(usize),
    Parameter(String),
}

/// Why a text is not a [`ValueName`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ValueNameError {
    #[error(
        "write ret, arg1 to arg6, a parameter's name, or a path such as req->len. Add /s for a C string"
    )]
    Malformed,
    #[error("`/{0}` is not a format. The only one is /s, for a C string")]
    UnknownFormat(String),
    #[error("there is no `{0}`. Write arg1 to arg6, or the parameter's name")]
    NoSuchPosition(String),
}

impl FromStr for ValueName {
    type Err = ValueNameError;

    fn from_str(typed: &str) -> Result<Self, ValueNameError> {
        let (path, is_text) = match typed.split_once('/') {
            None => (typed, false),
            Some((path, "s")) => (path, true),
            Some((_, format)) => return Err(ValueNameError::UnknownFormat(format.into())),
        };
        // Rust writes `.` for both, and the type says whether there is a pointer to follow.
        let path = path.replace("->", ".");
        let mut members: Vec<String> = path.split('.').map(String::from).collect();
        let is_in_word = |letter: char| letter.is_alphanumeric() || matches!(letter, '_' | '$');
        let is_word = |word: &String| !word.is_empty() && word.chars().all(is_in_word);
        if !members.iter().all(is_word) || path.starts_with(|first: char| first.is_ascii_digit()) {
            return Err(ValueNameError::Malformed);
        }
        let first = members.remove(0);
        let root = match first.strip_prefix("arg").map(str::parse::<usize>) {
            Some(Ok(position @ 1..=MAX_POSITION)) => Root::Position(position - 1),
            Some(Ok(_)) => return Err(ValueNameError::NoSuchPosition(first)),
            _ if first == "ret" => Root::Return,
            _ => Root::Parameter(first),
        };
        Ok(Self {
            typed: typed.into(),
            root,
            members,
            is_text,
        })
    }
}

impl fmt::Display for ValueName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.typed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_takes_either_separator() {
        let name: ValueName = "arg2->head.name/s".parse().unwrap();
        assert_eq!(name.root, Root::Position(1));
        assert_eq!(name.members, ["head", "name"]);
        assert!(name.is_text);
        let root = |text: &str| text.parse::<ValueName>().unwrap().root;
        assert_eq!(root("argv"), Root::Parameter("argv".into()));
        assert_eq!(root("ret.0"), Root::Return);
    }

    #[test]
    fn mistakes_are_named() {
        let error = |text: &str| text.parse::<ValueName>().unwrap_err();
        for text in ["", "/s", "a->", "a..b", "*p", "a[0]", "a-b", "1"] {
            assert_eq!(error(text), ValueNameError::Malformed, "{text}");
        }
        assert_eq!(error("ret/x"), ValueNameError::UnknownFormat("x".into()));
        assert_eq!(error("arg0"), ValueNameError::NoSuchPosition("arg0".into()));
        assert_eq!(error("arg7"), ValueNameError::NoSuchPosition("arg7".into()));
    }
}
