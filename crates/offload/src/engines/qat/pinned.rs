//! Pinned memory that a QuickAssist device can reach by DMA, and the buffer lists of QATlib's two
//! APIs.

use super::api::{
    CPA_DP_BUFLIST, CpaBufferList, CpaFlatBuffer, CpaPhysBufferList, CpaPhysFlatBuffer, Handle,
};
use super::{Service, check};
use crate::engine::pieces;
use crate::{Result, fail};

const ALIGNMENT: usize = 64;
/// The allocator's blocks are physically contiguous up to about 2 MB.
const LONGEST_PIECE: usize = 1 << 20;

/// An arena of pinned memory on one NUMA node. Dropping the arena frees every block.
pub struct Pinned<'a> {
    pub service: &'a Service,
    node: u32,
    blocks: Vec<*mut u8>,
}

/// A buffer as the data-plane API takes it.
pub struct PhysicalBuffer {
    pub address: u64,
    /// The length in bytes, or `CPA_DP_BUFLIST` if `address` is that of a list of pieces.
    pub length: u32,
}

impl<'a> Pinned<'a> {
    pub fn new(service: &'a Service, node: u32) -> Self {
        Self {
            service,
            node,
            blocks: Vec::new(),
        }
    }

    /// Allocates `count` zeroed bytes.
    pub fn bytes(&mut self, count: usize) -> Result<*mut u8> {
        // SAFETY: it has no preconditions.
        let block = unsafe {
            (self.service.memory.qaeMemAllocNUMA)(count.max(1), self.node as i32, ALIGNMENT)
        };
        if block.is_null() {
            return fail(
                "there is no more pinned memory. Raise `ulimit -l`, or use a smaller corpus",
            );
        }
        self.blocks.push(block);
        // SAFETY: the block is new, and that long.
        unsafe { block.write_bytes(0, count) };
        Ok(block)
    }

    /// Copies `head`, followed directly by `tail`, into a new block.
    pub fn place<H, T>(&mut self, head: H, tail: Vec<T>) -> Result<*mut H> {
        let block = self
            .bytes(size_of::<H>() + size_of_val(&*tail))?
            .cast::<H>();
        // SAFETY: the block is aligned, and has room for both.
        unsafe {
            block.write(head);
            block
                .add(1)
                .cast::<T>()
                .copy_from(tail.as_ptr(), tail.len());
        }
        Ok(block)
    }

    /// The physical address of pinned memory.
    pub fn physical<T>(&self, address: *mut T) -> u64 {
        // SAFETY: it only looks the address up.
        unsafe { (self.service.memory.qaeVirtToPhysNUMA)(address.cast()) }
    }

    /// Allocates a buffer of `bytes`, in about `segments` pieces.
    pub fn pieces(&mut self, bytes: usize, segments: usize) -> Result<Vec<*mut [u8]>> {
        pieces(bytes, segments, LONGEST_PIECE)
            .map(|length| {
                Ok(std::ptr::slice_from_raw_parts_mut(
                    self.bytes(length)?,
                    length,
                ))
            })
            .collect()
    }

    /// Describes `pieces` for the traditional API.
    pub fn list(&mut self, instance: Handle, pieces: &[*mut [u8]]) -> Result<*mut CpaBufferList> {
        let count = pieces.len() as u32;
        let mut bytes = 0;
        // SAFETY: it writes only the size.
        let status = unsafe {
            (self.service.library.cpaDcBufferListGetMetaSize)(instance, count, &mut bytes)
        };
        check(status, "cpaDcBufferListGetMetaSize")?;
        let buffers = pieces
            .iter()
            .map(|piece| CpaFlatBuffer {
                dataLenInBytes: piece.len() as u32,
                pData: piece.cast(),
            })
            .collect();
        let list = CpaBufferList {
            numBuffers: count,
            pBuffers: self.place((), buffers)?.cast(),
            pUserData: 0,
            pPrivateMetaData: self.bytes(bytes as usize)?,
        };
        self.place(list, Vec::<()>::new())
    }

    /// Describes `pieces` for the data-plane API, as a flat buffer if `may_be_flat` and there is one.
    pub fn physical_list(
        &mut self,
        pieces: &[*mut [u8]],
        may_be_flat: bool,
    ) -> Result<PhysicalBuffer> {
        let flat = |piece: &*mut [u8]| CpaPhysFlatBuffer {
            dataLenInBytes: piece.len() as u32,
            reserved: 0,
            bufferPhysAddr: self.physical(piece.cast::<u8>()),
        };
        let buffers: Vec<_> = pieces.iter().map(flat).collect();
        if may_be_flat && let [only] = &buffers[..] {
            return Ok(PhysicalBuffer {
                address: only.bufferPhysAddr,
                length: only.dataLenInBytes,
            });
        }
        let list = self.place(
            CpaPhysBufferList {
                numBuffers: buffers.len() as u32,
                ..Default::default()
            },
            buffers,
        )?;
        Ok(PhysicalBuffer {
            address: self.physical(list),
            length: CPA_DP_BUFLIST,
        })
    }
}

impl Drop for Pinned<'_> {
    fn drop(&mut self) {
        for block in &mut self.blocks {
            // SAFETY: nothing is in flight.
            unsafe { (self.service.memory.qaeMemFreeNUMA)(block) };
        }
    }
}
