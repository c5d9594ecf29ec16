//! What one `--value` reads, in the form that the runtime takes.

use taillight_planner::Entry;
use taillight_runtime::abi::{ValueRead, stub_what};
use taillight_symbols::{ValueKind, ValueLocation};

use super::catalog::{SiteRole, StubFunction};
use super::hook_code::STACK_REGISTER;

/// One value that `--value` reads of one function. Its id is its index in the selection's values.
pub struct NamedValue {
    pub function: StubFunction,
    /// `WHAT`, as it was typed.
    pub name: String,
    pub location: ValueLocation,
}

impl NamedValue {
    pub fn site(&self) -> u32 {
        self.function.site(if self.location.at_return {
            SiteRole::Return
        } else {
            SiteRole::Entry
        })
    }

    pub fn read(&self, id: u8) -> ValueRead {
        let ValueLocation {
            register,
            offsets,
            bytes,
            kind,
            ..
        } = &self.location;
        let mut offsets = offsets.clone();
        // The hook's stack pointer is lower, if the function has begun to build its frame.
        if let Entry::FirstCall { stack_bytes, .. } = self.function.plan().entry
            && *register == u16::from(STACK_REGISTER)
            && let Some(first) = offsets.first_mut()
        {
            *first += stack_bytes as i32;
        }
        let (bytes, text_offset) = match *kind {
            ValueKind::Text => (0, 0),
            ValueKind::CharArray { offset, .. } => (0, offset),
            _ => (*bytes, 0),
        };
        ValueRead {
            what: stub_what(self.site()).into(),
            offsets: std::array::from_fn(|step| offsets.get(step).copied().unwrap_or(0).into()),
            text_offset: text_offset.into(),
            steps: (offsets.len() as u8).into(),
            register: (*register as u8).into(),
            bytes: bytes.into(),
            id: id.into(),
        }
    }
}

/// Splits `FUNCTION:WHAT` at its last colon. A C++ or Rust name has pairs of them.
pub fn split_value(argument: &str) -> Result<(&str, &str), String> {
    let parts = argument
        .rsplit_once(':')
        .map(|(function, what)| (function.trim(), what.trim()));
    parts
        .filter(|(function, what)| {
            !function.is_empty() && !function.ends_with(':') && !what.is_empty()
        })
        .ok_or("write FUNCTION:WHAT, such as parse:ret, parse:arg1 or parse:name/s".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_split_from_a_function_in_a_namespace() {
        assert_eq!(split_value("db::get:key->len"), Ok(("db::get", "key->len")));
        assert_eq!(
            split_value("get@./lib.so: arg1/s"),
            Ok(("get@./lib.so", "arg1/s"))
        );
        for incomplete in ["get", "db::get", "get:", ":ret"] {
            assert!(split_value(incomplete).is_err(), "{incomplete}");
        }
    }
}
