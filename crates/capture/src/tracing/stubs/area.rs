//! An area: the stubs for some of one file's functions, at one address in one process.
//!
//! An area starts with a [`Header`] and the list of its functions. From those, any recorder of the same
//! build can assemble it again, and so learn how to undo its patches.

use std::ops::Range;
use std::sync::Arc;

use taillight_builder::added_code::StubRow;

use super::assembly::{AreaFunction, FailedFunction, Stubs};
use super::catalog::PlannedFile;
use super::eh_frame::{self, StubCode};
use super::header::{EntryPoints, Header};

/// A file as one process has loaded it.
#[derive(Clone)]
pub struct PlacedFile {
    pub planned: Arc<PlannedFile>,
    pub bias: u64,
}

impl PlacedFile {
    pub fn addresses(&self) -> Range<u64> {
        let extent = &self.planned.code.extent;
        extent.start.wrapping_add(self.bias)..extent.end.wrapping_add(self.bias)
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.bias == other.bias && Arc::ptr_eq(&self.planned, &other.planned)
    }
}

pub struct Area {
    pub file: PlacedFile,
    /// Sorted indices in the file's plan.
    pub listed: Vec<u32>,
    pub functions: Vec<AreaFunction>,
    pub failed: Vec<FailedFunction>,
    pub addresses: Range<u64>,
    /// The run-time addresses of the stubs.
    pub stubs: Range<u64>,
    /// The run-time address of the stubs' `.eh_frame_hdr`.
    pub unwind_index: u64,
}

/// An area with what is needed only to put it in place.
pub struct AssembledArea {
    pub area: Area,
    /// All of its memory, with room for the header.
    bytes: Vec<u8>,
    pub rows: Vec<StubRow>,
}

impl AssembledArea {
    /// For a process that has loaded the stubs' file with this `bias`.
    pub fn new(stubs: Stubs, bias: u64) -> Self {
        let Stubs {
            mut bytes,
            rows,
            first_stub_at,
            ..
        } = stubs;
        let stubs_end = bytes.len().max(first_stub_at);
        let codes = stubs.extents.into_iter().map(|extent| StubCode {
            offsets: extent.offsets,
            rows: &rows[extent.rows],
        });
        let unwind_index = eh_frame::append(&mut bytes, first_stub_at, codes, bias);
        let at = |offset: usize| stubs.address.wrapping_add(bias) + offset as u64;
        let area = Area {
            file: PlacedFile {
                planned: stubs.file,
                bias,
            },
            listed: stubs.listed,
            functions: stubs.functions,
            failed: stubs.failed,
            addresses: at(0)..at(bytes.len()),
            stubs: at(first_stub_at)..at(stubs_end),
            unwind_index: at(unwind_index),
        };
        Self { area, bytes, rows }
    }

    /// The area's memory.
    pub fn bytes(&mut self, entry_points: EntryPoints, session: u64) -> &[u8] {
        let header = Header {
            entry_points,
            session,
            bias: self.area.file.bias,
            checksum: self.area.file.planned.code.checksum.into(),
            function_count: self.area.listed.len() as u64,
        };
        self.bytes[..Header::BYTES]
            .copy_from_slice(header.words().map(u64::to_ne_bytes).as_flattened());
        &self.bytes
    }
}
