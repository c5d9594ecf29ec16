//! Turns a linker's symbol into the name that its author wrote.

/// Characters in a name. Templates can demangle to megabytes.
const LONGEST: usize = 2048;

pub fn demangle(symbol: &[u8]) -> String {
    let symbol = String::from_utf8_lossy(symbol);
    // `memcpy@@GLIBC_2.14` is `memcpy`.
    let symbol = symbol
        .split_once("@@")
        .or(symbol.split_once("@GLIBC"))
        .map_or(&*symbol, |parts| parts.0);
    let mut name = Bounded(String::new());
    let is_rust = rustc_demangle::try_demangle(symbol)
        .ok()
        .filter(|_| !symbol.starts_with("_Z") || has_rust_hash(symbol));
    if let Some(rust) = is_rust {
        let _ = std::fmt::write(&mut name, format_args!("{rust:#}"));
    } else if let Some(cpp) = symbol
        .starts_with("_Z")
        .then(|| cpp_demangle::Symbol::new(symbol).ok())
        .flatten()
        && cpp
            .structured_demangle(
                &mut name,
                &cpp_demangle::DemangleOptions::new().no_return_type(),
            )
            .is_err()
        && name.0.len() < LONGEST
    {
        name.0.clear();
    }
    if name.0.is_empty() { symbol } else { &name.0 }
        .chars()
        .take(LONGEST)
        .collect()
}

/// Rust's older symbols are C++ symbols that end in a hash.
fn has_rust_hash(symbol: &str) -> bool {
    symbol
        .rsplit_once("17h")
        .is_some_and(|(_, rest)| rest.as_bytes().get(16) == Some(&b'E'))
}

/// Refuses text once it holds enough.
struct Bounded(String);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        if self.0.len() < LONGEST {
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
