//! A stateless QuickAssist session on one polled instance, through either API. Compression uses the
//! device's compress-and-verify.

use std::cell::RefCell;
use std::ptr::null_mut;

use crate::results::Op;

use super::api::*;
use super::pinned::Pinned;
use super::{Api, Service, check};
use crate::{Completion, Result, Session, Setup, Status};

/// The arguments of one of QATlib's callbacks.
struct Response {
    tag: usize,
    status: i32,
}

thread_local! {
    /// The responses of the current poll. A polled instance calls back on the thread that polls it.
    static RESPONSES: RefCell<Vec<Response>> = const { RefCell::new(Vec::new()) };
}

extern "C" fn on_response(tag: usize, status: i32) {
    RESPONSES.with_borrow_mut(|responses| responses.push(Response { tag, status }));
}

extern "C" fn on_data_plane_response(op: &CpaDcDpOpData) {
    on_response(op.pCallbackTag, op.responseStatus);
}

/// One request's descriptors and buffers, all in pinned memory.
struct Slot {
    /// The data-plane API's descriptor. The traditional API uses only its `results`.
    op: *mut CpaDcDpOpData,
    /// The traditional API's buffer lists. Null for the data-plane API.
    source_list: *mut CpaBufferList,
    destination_list: *mut CpaBufferList,
    destination: Vec<*mut [u8]>,
}

/// A started instance and its session. Dropping it undoes as much of the setup as was done.
pub struct QatSession<'a> {
    memory: Pinned<'a>,
    instance: Handle,
    /// Null until the session is initialised.
    session: Handle,
    is_started: bool,
    api: Api,
    compresses: bool,
    segments: usize,
    /// The traditional API's options, which are the same for every request.
    options: Box<CpaDcOpData>,
    slots: Vec<Slot>,
    /// The descriptors of the current submit.
    batch: Vec<*mut CpaDcDpOpData>,
}

impl<'a> QatSession<'a> {
    pub fn new(
        service: &'a Service,
        instance: Handle,
        node: u32,
        api: Api,
        setup: &Setup,
    ) -> Result<Self> {
        let compresses = setup.op == Op::Compress;
        let options = Box::new(CpaDcOpData {
            flushFlag: CPA_DC_FLUSH_FINAL,
            compressAndVerify: compresses.into(),
            ..Default::default()
        });
        let mut session = Self {
            memory: Pinned::new(service, node),
            instance,
            session: null_mut(),
            is_started: false,
            api,
            compresses,
            segments: setup.segments,
            options,
            slots: Vec::new(),
            batch: Vec::new(),
        };
        session.start_instance(setup.largest)?;
        session.init_session(setup.level)?;
        Ok(session)
    }

    /// Starts the instance, for buffers of up to `largest` bytes.
    fn start_instance(&mut self, largest: usize) -> Result<()> {
        let Service {
            library, memory, ..
        } = self.memory.service;
        let instance = self.instance;
        // SAFETY: the calls are in the library's required order, and the lists outlive the instance.
        unsafe {
            let status = (library.cpaDcSetAddressTranslation)(instance, memory.qaeVirtToPhysNUMA);
            check(status, "cpaDcSetAddressTranslation")?;

            // Older devices need intermediate buffers for dynamic Huffman codes.
            let mut count = 0;
            let status = (library.cpaDcGetNumIntermediateBuffers)(instance, &mut count);
            check(status, "cpaDcGetNumIntermediateBuffers")?;
            let mut lists = Vec::new();
            for _ in 0..count {
                let pieces = self.memory.pieces(2 * largest, 1)?;
                lists.push(self.memory.list(instance, &pieces)?);
            }
            let lists = if count > 0 {
                self.memory.place((), lists)?.cast()
            } else {
                null_mut()
            };
            let status = (library.cpaDcStartInstance)(instance, count, lists);
            check(status, "cpaDcStartInstance")?;
        }
        self.is_started = true;
        Ok(())
    }

    fn init_session(&mut self, level: u32) -> Result<()> {
        let library = &self.memory.service.library;
        let instance = self.instance;
        let mut data = CpaDcSessionSetupData {
            compLevel: level,
            compType: CPA_DC_DEFLATE,
            huffType: CPA_DC_HT_FULL_DYNAMIC,
            sessDirection: self.direction(),
            sessState: CPA_DC_STATELESS,
            checksum: CPA_DC_CRC32,
            ..Default::default()
        };
        let mut bytes = 0;
        let mut context_bytes = 0;
        // SAFETY: the instance is started, and the session's memory has the size that QATlib asks for.
        unsafe {
            let status = match self.api {
                Api::DataPlane => (library.cpaDcDpGetSessionSize)(instance, &mut data, &mut bytes),
                Api::Traditional => (library.cpaDcGetSessionSize)(
                    instance,
                    &mut data,
                    &mut bytes,
                    &mut context_bytes,
                ),
            };
            check(status, "finding a session's size")?;
            let session = self.memory.bytes(bytes as usize)?.cast();
            if self.api == Api::DataPlane {
                let status = (library.cpaDcDpRegCbFunc)(instance, on_data_plane_response);
                check(status, "cpaDcDpRegCbFunc")?;
                let status = (library.cpaDcDpInitSession)(instance, session, &mut data);
                check(status, "cpaDcDpInitSession")?;
            } else {
                let status = (library.cpaDcInitSession)(
                    instance,
                    session,
                    &mut data,
                    null_mut(),
                    on_response,
                );
                check(status, "cpaDcInitSession")?;
            }
            self.session = session;
        }
        Ok(())
    }

    /// How the request of a response ended.
    fn status_of(&self, response: &Response) -> Status {
        let Some(slot) = self.slots.get(response.tag) else {
            return Status::Failed(response.status);
        };
        // SAFETY: the device has finished with the slot.
        let results = unsafe { &(*slot.op).results };
        match results.status {
            CPA_DC_OK if response.status == CPA_STATUS_SUCCESS => {
                Status::Done(results.produced as usize)
            }
            CPA_DC_OK => Status::Failed(response.status),
            CPA_DC_OVERFLOW => Status::Overflow,
            CPA_DC_VERIFY_ERROR => Status::Unverified,
            code => Status::Failed(code),
        }
    }

    fn direction(&self) -> u32 {
        if self.compresses {
            CPA_DC_DIR_COMPRESS
        } else {
            CPA_DC_DIR_DECOMPRESS
        }
    }
}

/// Whether the device's queue had room, by the status of a submit.
fn was_taken(status: i32) -> Result<bool> {
    if status == CPA_STATUS_RETRY {
        Ok(false)
    } else {
        check(status, "submitting").map(|()| true)
    }
}

impl Session for QatSession<'_> {
    fn load(&mut self, mut source: &[u8], room: usize) -> Result<()> {
        let sources = self.memory.pieces(source.len(), self.segments)?;
        let destination = self.memory.pieces(room, self.segments)?;
        let mut op = CpaDcDpOpData::default();
        let mut source_list = null_mut();
        let mut destination_list = null_mut();
        if self.api == Api::DataPlane {
            // The API refuses a flat buffer on one side with a list on the other.
            let both_are_flat = sources.len() == 1 && destination.len() == 1;
            let input = self.memory.physical_list(&sources, both_are_flat)?;
            let output = self.memory.physical_list(&destination, both_are_flat)?;
            op.srcBuffer = input.address;
            op.srcBufferLen = input.length;
            op.destBuffer = output.address;
            op.destBufferLen = output.length;
            op.bufferLenToCompress = source.len() as u32;
            op.bufferLenForData = room as u32;
            op.pCallbackTag = self.slots.len();
            op.dcInstance = self.instance;
            op.pSessionHandle = self.session;
            op.sessDirection = self.direction();
            op.compressAndVerify = self.compresses.into();
        } else {
            source_list = self.memory.list(self.instance, &sources)?;
            destination_list = self.memory.list(self.instance, &destination)?;
        }
        let op = self.memory.place(op, Vec::<()>::new())?;
        // SAFETY: the descriptor and the pieces have just been allocated.
        unsafe {
            (*op).thisPhys = self.memory.physical(op);
            for piece in sources {
                (*piece).copy_from_slice(source.split_off(..piece.len()).unwrap_or_default());
            }
        }
        self.slots.push(Slot {
            op,
            source_list,
            destination_list,
            destination,
        });
        Ok(())
    }

    fn submit(&mut self, tags: &[u32]) -> Result<usize> {
        const PERFORM_NOW: u32 = 1;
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
            for &op in &self.batch {
                // A checksum that is left in the results would seed this request's.
                (*op).results = CpaDcRqResults::default();
            }
            if self.api == Api::DataPlane {
                let status = if let [op] = self.batch[..] {
                    (library.cpaDcDpEnqueueOp)(op, PERFORM_NOW)
                } else {
                    (library.cpaDcDpEnqueueOpBatch)(
                        tags.len() as u32,
                        self.batch.as_mut_ptr(),
                        PERFORM_NOW,
                    )
                };
                return was_taken(status).map(|all| if all { tags.len() } else { 0 });
            }
            for (taken, &tag) in tags.iter().enumerate() {
                let slot = &self.slots[tag as usize];
                let status = send(
                    self.instance,
                    self.session,
                    slot.source_list,
                    slot.destination_list,
                    &mut *self.options,
                    &raw mut (*slot.op).results,
                    tag as usize,
                );
                if !was_taken(status)? {
                    return Ok(taken);
                }
            }
        }
        Ok(tags.len())
    }

    fn poll(&mut self, completions: &mut Vec<Completion>) -> Result<()> {
        const NO_QUOTA: u32 = 0;
        let library = &self.memory.service.library;
        let poll = if self.api == Api::DataPlane {
            library.icp_sal_DcPollDpInstance
        } else {
            library.icp_sal_DcPollInstance
        };
        // SAFETY: only this thread uses the instance.
        match unsafe { poll(self.instance, NO_QUOTA) } {
            CPA_STATUS_RETRY => return Ok(()),
            status => check(status, "polling")?,
        }
        RESPONSES.with_borrow_mut(|responses| {
            completions.extend(responses.drain(..).map(|response| Completion {
                tag: response.tag as u32,
                status: self.status_of(&response),
                finished: None,
            }));
        });
        Ok(())
    }

    fn destination(&mut self, tag: u32, each: &mut dyn FnMut(&mut [u8])) {
        for &piece in &self.slots[tag as usize].destination {
            // SAFETY: the slot is not in flight.
            each(unsafe { &mut *piece });
        }
    }
}

impl Drop for QatSession<'_> {
    fn drop(&mut self) {
        let library = &self.memory.service.library;
        let remove_session = match self.api {
            Api::DataPlane => library.cpaDcDpRemoveSession,
            Api::Traditional => library.cpaDcRemoveSession,
        };
        // SAFETY: nothing is in flight, and each call undoes a step that has succeeded.
        unsafe {
            if !self.session.is_null() {
                remove_session(self.instance, self.session);
            }
            if self.is_started {
                (library.cpaDcStopInstance)(self.instance);
            }
        }
    }
}
