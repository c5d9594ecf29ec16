//! Demangles Rust and C++ symbols, and strips glibc's version suffixes.

/// Names are cut to this many characters, since templates can demangle to megabytes.
const LONGEST: usize = 2048;

/// The readable name of a symbol. A symbol that is not mangled is returned as it is.
pub fn demangle(symbol: &[u8]) -> String {
    let symbol = String::from_utf8_lossy(symbol);
    // `memcpy@@GLIBC_2.14` is `memcpy`.
    let symbol = symbol
        .split_once("@@")
        .or(symbol.split_once("@GLIBC"))
        .map_or(&*symbol, |(name, _version)| name);
    let mut name = BoundedString {
        text: String::new(),
    };
    let looks_like_cpp = symbol.starts_with("_Z");
    if (!looks_like_cpp || has_rust_hash(symbol))
        && let Ok(rust) = rustc_demangle::try_demangle(symbol)
    {
        let _ = std::fmt::write(&mut name, format_args!("{rust:#}"));
    } else if looks_like_cpp && let Ok(cpp) = cpp_demangle::Symbol::new(symbol) {
        let options = cpp_demangle::DemangleOptions::new().no_return_type();
        let result = cpp.structured_demangle(&mut name, &options);
        // A name that failed only by reaching the limit is kept.
        if result.is_err() && name.text.len() < LONGEST {
            name.text.clear();
        }
    }
    let name = if name.text.is_empty() {
        symbol
    } else {
        &name.text
    };
    name.chars().take(LONGEST).collect()
}

/// Rust's older symbols are C++ symbols that end in a hash.
fn has_rust_hash(symbol: &str) -> bool {
    symbol
        .rsplit_once("17h")
        .is_some_and(|(_, rest)| rest.as_bytes().get(16) == Some(&b'E'))
}

/// A writer that fails once it holds [`LONGEST`] bytes, which stops the demangler.
struct BoundedString {
    text: String,
}

impl std::fmt::Write for BoundedString {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.text.push_str(text);
        if self.text.len() < LONGEST {
            Ok(())
        } else {
            Err(std::fmt::Error)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn each_language_gets_its_own_spelling() {
        assert_eq!(demangle(b"_ZN3net5Queue4pushEi"), "net::Queue::push(int)");
        assert_eq!(demangle(b"_ZN3app5parse17h0123456789abcdefE"), "app::parse");
        assert_eq!(demangle(b"memcpy@@GLIBC_2.14"), "memcpy");
    }

    #[test]
    fn a_c_name_that_spells_a_cpp_type_is_left_alone() {
        assert_eq!(demangle(b"f"), "f");
        assert_eq!(demangle(b"_Zzz"), "_Zzz");
    }
}
