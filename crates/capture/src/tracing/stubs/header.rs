//! The start of an area, which its stubs and later recorders read.

/// The words that an area starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub entry_points: EntryPoints,
    /// The tag of the session that assembled the stubs. Their site numbers hold only in that session.
    pub session: u64,
    pub bias: u64,
    /// Of the file's contents.
    pub checksum: u64,
    pub function_count: u64,
}

/// The run-time addresses of the runtime's functions that stubs call or jump to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EntryPoints {
    pub hook: u64,
    pub find_object: u64,
    pub find_fde: u64,
}

impl Header {
    pub const WORDS: usize = 8;
    pub const BYTES: usize = Self::WORDS * size_of::<u64>();
    const MAGIC: u64 = u64::from_le_bytes(*b"TLSTUBS\x01");
    /// The offsets in an area of the three [`EntryPoints`].
    pub const HOOK_AT: u64 = 0;
    pub const FIND_OBJECT_AT: u64 = 8;
    pub const FIND_FDE_AT: u64 = 16;

    pub fn words(&self) -> [u64; Self::WORDS] {
        let EntryPoints {
            hook,
            find_object,
            find_fde,
        } = self.entry_points;
        [
            hook,
            find_object,
            find_fde,
            Self::MAGIC,
            self.session,
            self.bias,
            self.checksum,
            self.function_count,
        ]
    }

    pub fn parse(words: &[u64]) -> Option<Self> {
        let &[
            hook,
            find_object,
            find_fde,
            Self::MAGIC,
            session,
            bias,
            checksum,
            function_count,
        ] = words
        else {
            return None;
        };
        Some(Self {
            entry_points: EntryPoints {
                hook,
                find_object,
                find_fde,
            },
            session,
            bias,
            checksum,
            function_count,
        })
    }
}
