//! Names an address in a file's data.

use object::{Object, ObjectSymbol, ReadRef, SymbolKind};

use crate::demangle::demangle;
use crate::elf::Elf;

/// A place inside a global or static variable.
#[derive(Debug, PartialEq, Eq)]
pub struct Variable {
    /// Demangled.
    pub name: String,
    pub offset: u64,
    pub bytes: u64,
}

/// Reads through all of the symbols, since few addresses are ever asked for.
pub fn find<'a, R: ReadRef<'a>>(elf: &Elf<'a, R>, address: u64) -> Option<Variable> {
    let mut symbols = elf.symbols().chain(elf.dynamic_symbols());
    let symbol = symbols.find(|symbol| {
        symbol.kind() == SymbolKind::Data && address.wrapping_sub(symbol.address()) < symbol.size()
    })?;
    Some(Variable {
        name: demangle(symbol.name_bytes().ok()?),
        offset: address - symbol.address(),
        bytes: symbol.size(),
    })
}
