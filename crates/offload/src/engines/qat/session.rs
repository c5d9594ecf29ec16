//! A stateless session on one polled instance, by either API, with compress-and-verify.

use std::cell::RefCell;
use std::ptr::null_mut;

use crate::results::Op;

use super::api::*;
use super::pinned::Pinned;
use super::{Service, check};
use crate::{Completion, Result, Session, Setup, Status};

thread_local! {
    /// Each tag and its status. A polled instance calls back on the thread that polls it.
    static RETURNED: RefCell<Vec<(usize, i32)>> = const { RefCell::new(Vec::new()) };
}

extern "C" fn on_response(tag: usize, status: i32) {
    RETURNED.with_borrow_mut(|all| all.push((tag, status)));
}

extern "C" fn on_data_plane_response(op: &CpaDcDpOpData) {
    on_response(op.pCallbackTag, op.responseStatus);
}

struct Slot {
    /// The traditional API uses only its results.
    op: *mut CpaDcDpOpData,
    lists: [*mut CpaBufferList; 2],
    destination: Vec<*mut [u8]>,
}

pub struct Open<'a> {
    memory: Pinned<'a>,
    instance: Handle,
    /// Null until it is initialised.
    session: Handle,
    is_started: bool,
    is_data_plane: bool,
    compresses: bool,
    segments: usize,
    options: Box<CpaDcOpData>,
    slots: Vec<Slot>,
    batch: Vec<*mut CpaDcDpOpData>,
}

impl<'a> Open<'a> {
    pub fn new(
        service: &'a Service,
        instance: Handle,
        node: u32,
        is_data_plane: bool,
        setup: &Setup,
    ) -> Result<Self> {
        let (library, compresses, (is_started, slots, batch)) = (
            &service.library,
            setup.op == Op::Compress,
            Default::default(),
        );
        let options = Box::new(CpaDcOpData {
            flushFlag: CPA_DC_FLUSH_FINAL,
            compressAndVerify: compresses.into(),
            ..Default::default()
        });
        let mut this = Self {
            memory: Pinned::new(service, node),
            instance,
            session: null_mut(),
            is_started,
            is_data_plane,
            compresses,
            segments: setup.segments,
            options,
            slots,
            batch,
        };
        let mut data = CpaDcSessionSetupData {
            compLevel: setup.level,
            compType: CPA_DC_DEFLATE,
            huffType: CPA_DC_HT_FULL_DYNAMIC,
            sessDirection: this.direction(),
            sessState: CPA_DC_STATELESS,
            checksum: CPA_DC_CRC32,
            ..Default::default()
        };
        let (mut count, mut bytes, mut context_bytes) = (0, 0, 0);
        // SAFETY: the calls come in the order that the library asks for, with memory that outlives the session.
        unsafe {
            check(
                (library.cpaDcSetAddressTranslation)(instance, service.memory.qaeVirtToPhysNUMA),
                "cpaDcSetAddressTranslation",
            )?;
            // Older devices need these for dynamic Huffman codes.
            check(
                (library.cpaDcGetNumIntermediateBuffers)(instance, &mut count),
                "cpaDcGetNumIntermediateBuffers",
            )?;
            let lists = (0..count)
                .map(|_| {
                    this.memory
                        .pieces(2 * setup.largest, 1)
                        .and_then(|pieces| this.memory.list(instance, &pieces))
                })
                .collect::<Result<Vec<_>>>()?;
            check(
                (library.cpaDcStartInstance)(
                    instance,
                    count,
                    if count > 0 {
                        this.memory.place((), lists)?.cast()
                    } else {
                        null_mut()
                    },
                ),
                "cpaDcStartInstance",
            )?;
            this.is_started = true;
            let sized = if is_data_plane {
                (library.cpaDcDpGetSessionSize)(instance, &mut data, &mut bytes)
            } else {
                (library.cpaDcGetSessionSize)(instance, &mut data, &mut bytes, &mut context_bytes)
            };
            let session = check(sized, "finding a session's size")
                .and_then(|()| this.memory.bytes(bytes as usize))?
                .cast();
            if is_data_plane {
                check(
                    (library.cpaDcDpRegCbFunc)(instance, on_data_plane_response),
                    "cpaDcDpRegCbFunc",
                )?;
                check(
                    (library.cpaDcDpInitSession)(instance, session, &mut data),
                    "cpaDcDpInitSession",
                )?;
            } else {
                check(
                    (library.cpaDcInitSession)(
                        instance,
                        session,
                        &mut data,
                        null_mut(),
                        on_response,
                    ),
                    "cpaDcInitSession",
                )?;
            }
            this.session = session;
        }
        Ok(this)
    }

    fn direction(&self) -> u32 {
        if self.compresses {
            CPA_DC_DIR_COMPRESS
        } else {
            CPA_DC_DIR_DECOMPRESS
        }
    }
}

/// Whether the ring had room.
fn was_taken(status: i32) -> Result<bool> {
    if status == CPA_STATUS_RETRY {
        Ok(false)
    } else {
        check(status, "submitting").map(|()| true)
    }
}

impl Session for Open<'_> {
    fn load(&mut self, mut source: &[u8], room: usize) -> Result<()> {
        let (sources, destination) = (
            self.memory.pieces(source.len(), self.segments)?,
            self.memory.pieces(room, self.segments)?,
        );
        let (mut op, mut lists) = (CpaDcDpOpData::default(), [null_mut(); 2]);
        if self.is_data_plane {
            (
                (op.srcBuffer, op.srcBufferLen),
                (op.destBuffer, op.destBufferLen),
            ) = (
                self.memory.physical_list(&sources)?,
                self.memory.physical_list(&destination)?,
            );
            (op.bufferLenToCompress, op.bufferLenForData, op.pCallbackTag) =
                (source.len() as u32, room as u32, self.slots.len());
            (
                op.dcInstance,
                op.pSessionHandle,
                op.sessDirection,
                op.compressAndVerify,
            ) = (
                self.instance,
                self.session,
                self.direction(),
                self.compresses.into(),
            );
        } else {
            lists = [
                self.memory.list(self.instance, &sources)?,
                self.memory.list(self.instance, &destination)?,
            ];
        }
        let op = self.memory.place(op, Vec::<()>::new())?;
        // SAFETY: all of it has just been allocated.
        unsafe {
            (*op).thisPhys = self.memory.physical(op);
            sources.into_iter().for_each(|piece| {
                (*piece).copy_from_slice(source.split_off(..piece.len()).unwrap_or_default())
            });
        }
        self.slots.push(Slot {
            op,
            lists,
            destination,
        });
        Ok(())
    }

    fn submit(&mut self, tags: &[u32]) -> Result<usize> {
        const NOW: u32 = 1;
        let library = &self.memory.service.library;
        let send = if self.compresses {
            library.cpaDcCompressData2
        } else {
            library.cpaDcDecompressData2
        };
        // SAFETY: each slot is loaded and not in flight, and stays until its response.
        unsafe {
            self.batch.clear();
            self.batch
                .extend(tags.iter().map(|&tag| self.slots[tag as usize].op));
            // The checksum is also the seed of the next.
            self.batch
                .iter()
                .for_each(|&op| (*op).results = CpaDcRqResults::default());
            if self.is_data_plane {
                let status = if let [op] = self.batch[..] {
                    (library.cpaDcDpEnqueueOp)(op, NOW)
                } else {
                    (library.cpaDcDpEnqueueOpBatch)(tags.len() as u32, self.batch.as_mut_ptr(), NOW)
                };
                return was_taken(status).map(|all| if all { tags.len() } else { 0 });
            }
            for (taken, &tag) in tags.iter().enumerate() {
                let Slot {
                    op,
                    lists: [source, destination],
                    ..
                } = self.slots[tag as usize];
                if !was_taken(send(
                    self.instance,
                    self.session,
                    source,
                    destination,
                    &mut *self.options,
                    &raw mut (*op).results,
                    tag as usize,
                ))? {
                    return Ok(taken);
                }
            }
        }
        Ok(tags.len())
    }

    fn poll(&mut self, completions: &mut Vec<Completion>) -> Result<()> {
        const ALL: u32 = 0;
        let library = &self.memory.service.library;
        let poll = if self.is_data_plane {
            library.icp_sal_DcPollDpInstance
        } else {
            library.icp_sal_DcPollInstance
        };
        // SAFETY: only this thread uses the instance.
        match unsafe { poll(self.instance, ALL) } {
            CPA_STATUS_RETRY => return Ok(()),
            status => check(status, "polling")?,
        }
        let complete = |(tag, status): (usize, i32)| {
            // SAFETY: the device has finished with the slot.
            let status = match self
                .slots
                .get(tag)
                .map(|slot| unsafe { &(*slot.op).results })
                .map(|it| (it.status, it.produced))
            {
                Some((CPA_DC_OK, produced)) if status == CPA_STATUS_SUCCESS => {
                    Status::Done(produced as usize)
                }
                Some((CPA_DC_OVERFLOW, _)) => Status::Overflow,
                Some((CPA_DC_VERIFY_ERROR, _)) => Status::Unverified,
                Some((CPA_DC_OK, _)) | None => Status::Failed(status),
                Some((code, _)) => Status::Failed(code),
            };
            Completion {
                tag: tag as u32,
                status,
                finished: None,
            }
        };
        RETURNED.with_borrow_mut(|all| completions.extend(all.drain(..).map(complete)));
        Ok(())
    }

    fn destination(&mut self, tag: u32, each: &mut dyn FnMut(&mut [u8])) {
        // SAFETY: the slot is not in flight.
        self.slots[tag as usize]
            .destination
            .iter()
            .for_each(|&piece| each(unsafe { &mut *piece }));
    }
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        let library = &self.memory.service.library;
        // SAFETY: nothing is in flight, and each undoes what was done.
        unsafe {
            (!self.session.is_null()).then(|| if self.is_data_plane { library.cpaDcDpRemoveSession } else { library.cpaDcRemoveSession }(self.instance, self.session));
            self.is_started
                .then(|| (library.cpaDcStopInstance)(self.instance));
        }
    }
}
