//! Intel QuickAssist, through QATlib. This has run only against a test double, and never on hardware.

mod api;
mod pinned;
mod session;

use std::ffi::CStr;
use std::sync::{Arc, Mutex, Weak};

use self::api::{CPA_STATUS_SUCCESS, CpaInstanceInfo2, Handle, Library, Memory};
use super::load;
use crate::{Engine, Instance, Result, Session, Setup, fail};

const REMEDY: &str = "Install QATlib: libqat4 and libusdm0";

/// The process's one connection to the devices.
struct Service {
    library: Library,
    memory: Memory,
    instances: Vec<usize>,
}

pub struct Qat {
    service: Arc<Service>,
    is_data_plane: bool,
}

fn check(status: i32, call: &str) -> Result<()> {
    if status == CPA_STATUS_SUCCESS {
        Ok(())
    } else {
        fail(format!("{call} failed with status {status}"))
    }
}

impl Service {
    fn start() -> Result<Self> {
        let (memory, library) = (
            Memory::find(load("libusdm.so.0", REMEDY)?)?,
            Library::find(load("libqat.so.4", REMEDY)?)?,
        );
        // SAFETY: the calls come in the order that the library asks for, and `instances` has room for `count`.
        unsafe {
            if (library.icp_sal_userIsQatAvailable)() == 0 {
                return fail("QATlib finds no device");
            }
            check(
                (library.icp_sal_userStart)(c"SSL".as_ptr()),
                "icp_sal_userStart",
            )?;
            let (mut this, mut count) = (
                Self {
                    library,
                    memory,
                    instances: Vec::new(),
                },
                0,
            );
            check(
                (this.library.cpaDcGetNumInstances)(&mut count),
                "cpaDcGetNumInstances",
            )?;
            if count == 0 {
                return fail("no device is set up for compression");
            }
            this.instances.resize(count.into(), 0);
            check(
                (this.library.cpaDcGetInstances)(count, this.instances.as_mut_ptr()),
                "cpaDcGetInstances",
            )
            .map(|()| this)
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
        // SAFETY: it was started.
        unsafe { (self.library.icp_sal_userStop)() };
    }
}

impl Qat {
    pub fn start(is_data_plane: bool) -> Result<Self> {
        static SERVICE: Mutex<Weak<Service>> = Mutex::new(Weak::new());
        let mut known = SERVICE.lock().expect("no panic holds the lock");
        let service = known
            .upgrade()
            .map_or_else(|| Service::start().map(Arc::new), Ok)?;
        *known = Arc::downgrade(&service);
        Ok(Self {
            service,
            is_data_plane,
        })
    }
}

impl Engine for Qat {
    fn instances(&self) -> Vec<Instance> {
        self.service
            .instances
            .iter()
            .map(|&it| self.service.describe(it))
            .collect()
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
        Ok(Box::new(session::Open::new(
            &self.service,
            handle as Handle,
            numa_node.unwrap_or(0),
            self.is_data_plane,
            setup,
        )?))
    }
}
