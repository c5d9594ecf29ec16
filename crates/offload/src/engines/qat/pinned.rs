//! Memory that a device can reach, and the two kinds of list that describe it.

use super::api::{
    CPA_DP_BUFLIST, CpaBufferList, CpaFlatBuffer, CpaPhysBufferList, CpaPhysFlatBuffer, Handle,
};
use super::{Service, check};
use crate::engine::pieces;
use crate::{Result, fail};

const ALIGNMENT: usize = 64;
/// The allocator's blocks are physically contiguous up to about 2 MB.
const LONGEST_PIECE: usize = 1 << 20;

/// It frees all that it has given when it is dropped.
pub struct Pinned<'a> {
    pub service: &'a Service,
    node: u32,
    blocks: Vec<*mut u8>,
}

impl<'a> Pinned<'a> {
    pub fn new(service: &'a Service, node: u32) -> Self {
        Self {
            service,
            node,
            blocks: Vec::new(),
        }
    }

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

    /// `head`, with `tail` right after it.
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

    pub fn physical<T>(&self, address: *mut T) -> u64 {
        // SAFETY: it only looks the address up.
        unsafe { (self.service.memory.qaeVirtToPhysNUMA)(address.cast()) }
    }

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

    /// For the traditional API.
    pub fn list(&mut self, instance: Handle, pieces: &[*mut [u8]]) -> Result<*mut CpaBufferList> {
        let (count, mut bytes) = (pieces.len() as u32, 0);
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

    /// For the data-plane API: a physical address, and a length or the mark of a list.
    pub fn physical_list(&mut self, pieces: &[*mut [u8]]) -> Result<(u64, u32)> {
        let flat = |piece: &*mut [u8]| CpaPhysFlatBuffer {
            dataLenInBytes: piece.len() as u32,
            reserved: 0,
            bufferPhysAddr: self.physical(piece.cast::<u8>()),
        };
        let buffers: Vec<_> = pieces.iter().map(flat).collect();
        if let [only] = &buffers[..] {
            return Ok((only.bufferPhysAddr, only.dataLenInBytes));
        }
        let list = self.place(
            CpaPhysBufferList {
                numBuffers: buffers.len() as u32,
                ..Default::default()
            },
            buffers,
        )?;
        Ok((self.physical(list), CPA_DP_BUFLIST))
    }
}

impl Drop for Pinned<'_> {
    fn drop(&mut self) {
        // SAFETY: nothing is in flight.
        self.blocks
            .iter_mut()
            .for_each(|block| unsafe { (self.service.memory.qaeMemFreeNUMA)(block) });
    }
}
