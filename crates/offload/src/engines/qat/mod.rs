//! The `qat` and `qat-dp` engines: Intel QuickAssist, through QATlib.
//!
//! This code has run only against a test double, and never on hardware.

mod api;
mod pinned;
mod session;

use std::ffi::CStr;
use std::sync::{Arc, Mutex, Weak};

use self::api::{CPA_STATUS_SUCCESS, CpaInstanceInfo2, Handle, Library, Memory};
use super::library::load;
use crate::{Engine, Instance, Result, Session, Setup, fail};

const REMEDY: &str = "Install QATlib: libqat4 and libusdm0";
/// The smallest destination of a fourth-generation device. Older ones take 128 bytes.
const LEAST_ROOM: usize = 512;

/// The process's one connection to the devices, which both engines share.
struct Service {
    library: Library,
    memory: Memory,
    /// QATlib's instance handles, as integers so that threads can share them.
    instances: Vec<usize>,
}

/// Which of QATlib's two compression APIs an engine uses.
#[derive(Clone, Copy, PartialEq)]
pub enum Api {
    Traditional,
    /// The faster API, which takes physical addresses and batches.
    DataPlane,
}

/// The engine for one API.
pub struct Qat {
    service: Arc<Service>,
    api: Api,
}

/// Turns a QATlib status into an error that names the `call`.
fn check(status: i32, call: &str) -> Result<()> {
    if status == CPA_STATUS_SUCCESS {
        Ok(())
    } else {
        fail(format!("{call} failed with status {status}"))
    }
}

impl Service {
    fn start() -> Result<Self> {
        let memory = Memory::find(load("libusdm.so.0", REMEDY)?)?;
        let library = Library::find(load("libqat.so.4", REMEDY)?)?;
        // SAFETY: the calls come in the order that the library asks for, and `instances` has room for `count`.
        unsafe {
            if (library.icp_sal_userIsQatAvailable)() == 0 {
                return fail("QATlib finds no device");
            }
            check(
                (library.icp_sal_userStart)(c"SSL".as_ptr()),
                "icp_sal_userStart",
            )?;
            // From here on, dropping `service` stops the library.
            let mut service = Self {
                library,
                memory,
                instances: Vec::new(),
            };
            let mut count = 0;
            check(
                (service.library.cpaDcGetNumInstances)(&mut count),
                "cpaDcGetNumInstances",
            )?;
            if count == 0 {
                return fail("no device is set up for compression");
            }
            service.instances.resize(count.into(), 0);
            check(
                (service.library.cpaDcGetInstances)(count, service.instances.as_mut_ptr()),
                "cpaDcGetInstances",
            )?;
            Ok(service)
        }
    }

    fn describe(&self, instance: usize) -> Instance {
        let mut info = CpaInstanceInfo2::default();
        // SAFETY: the handle is the library's own.
        let is_known =
            unsafe { (self.library.cpaDcInstanceGetInfo2)(instance as Handle, &mut info) }
                == CPA_STATUS_SUCCESS;
        let name = CStr::from_bytes_until_nul(&info.instID)
            .unwrap_or_default()
            .to_string_lossy()
            .into();
        Instance {
            name,
            numa_node: is_known.then_some(info.nodeAffinity),
            is_polled: info.isPolled != 0,
        }
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        // SAFETY: `icp_sal_userStart` has succeeded.
        unsafe { (self.library.icp_sal_userStop)() };
    }
}

impl Qat {
    pub fn start(api: Api) -> Result<Self> {
        static SERVICE: Mutex<Weak<Service>> = Mutex::new(Weak::new());
        let mut known = SERVICE.lock().expect("no panic holds the lock");
        let service = match known.upgrade() {
            Some(service) => service,
            None => Arc::new(Service::start()?),
        };
        *known = Arc::downgrade(&service);
        Ok(Self { service, api })
    }
}

impl Engine for Qat {
    fn instances(&self) -> Vec<Instance> {
        self.service
            .instances
            .iter()
            .map(|&handle| self.service.describe(handle))
            .collect()
    }

    fn least_room(&self) -> usize {
        LEAST_ROOM
    }

    fn open(&self, instance: usize, setup: &Setup) -> Result<Box<dyn Session + '_>> {
        let handle = self.service.instances[instance];
        let Instance {
            numa_node,
            is_polled,
            name,
        } = self.service.describe(handle);
        if !is_polled {
            return fail(format!("the instance {name} is not set up for polling"));
        }
        Ok(Box::new(session::QatSession::new(
            &self.service,
            handle as Handle,
            numa_node.unwrap_or(0),
            self.api,
            setup,
        )?))
    }
}
