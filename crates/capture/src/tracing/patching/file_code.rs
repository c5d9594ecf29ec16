//! A module's code as it is in its file, read a page at a time.

use std::os::unix::fs::FileExt;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use taillight_symbols::{Binary, FileAddress};

use taillight_builder::address_space::LoadedFile;

/// The smallest size of page. Addresses and file offsets agree modulo this.
pub const PAGE_BYTES: usize = 4096;

pub type PageBytes = [u8; PAGE_BYTES];

/// The pages of one module that have been read.
pub struct FileCode {
    pub module: LoadedFile,
    /// By address divided by [`PAGE_BYTES`].
    pages: FxHashMap<u64, Rc<PageBytes>>,
}

impl FileCode {
    pub fn new(module: LoadedFile) -> Self {
        Self {
            module,
            pages: FxHashMap::default(),
        }
    }

    pub fn binary(&self) -> Option<&Binary> {
        self.module.file.binary.as_ref().ok()
    }

    /// The page that holds `address`, as the loader maps it.
    pub fn page(&mut self, address: FileAddress) -> Option<Rc<PageBytes>> {
        let number = address.0 / PAGE_BYTES as u64;
        if !self.pages.contains_key(&number) {
            let binary = self.binary()?;
            let offset = binary.offset_of(address)?;
            let mut bytes = [0; PAGE_BYTES];
            let page_offset = offset.checked_sub(address.0 % PAGE_BYTES as u64)?;
            binary.file().read_at(&mut bytes, page_offset).ok()?;
            self.pages.insert(number, Rc::new(bytes));
        }
        self.pages.get(&number).cloned()
    }

    pub fn bytes<const N: usize>(&mut self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        for (byte, address) in bytes
            .iter_mut()
            .zip(address..address.checked_add(N as u64)?)
        {
            *byte = self.page(FileAddress(address))?[address as usize % PAGE_BYTES];
        }
        Some(bytes)
    }
}
