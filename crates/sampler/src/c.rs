//! The C interface. `taillight_sampler.h` documents each function and its arguments.

use std::ffi::{CStr, CString, c_char, c_int, c_void};

use crate::{Config, Error, Sampler};

/// What a C caller holds: a sampler, and the strings that the caller may borrow.
struct Handle {
    sampler: Sampler,
    error: CString,
    event: CString,
}

/// The status, laid out as the header declares it.
#[repr(C)]
struct Status {
    running: c_int,
    event: *const c_char,
    samples: u64,
    dropped: u64,
    missed_threads: u64,
}

impl Handle {
    /// Runs `action`, and returns 0, or else keeps the error's text and returns -1.
    fn attempt<T>(&mut self, action: impl FnOnce(&mut Sampler) -> Result<T, Error>) -> c_int {
        let Err(error) = action(&mut self.sampler) else {
            return 0;
        };
        self.error = CString::new(error.to_string()).unwrap_or_default();
        -1
    }
}

#[unsafe(no_mangle)]
extern "C" fn tl_sampler_new() -> Option<Box<Handle>> {
    Some(Box::new(Handle {
        sampler: Sampler::new(Config::default()).ok()?,
        error: CString::default(),
        event: CString::default(),
    }))
}

#[unsafe(no_mangle)]
extern "C" fn tl_sampler_free(_: Option<Box<Handle>>) {}

#[unsafe(no_mangle)]
unsafe extern "C" fn tl_sampler_set(
    handle: &mut Handle,
    key: *const c_char,
    value: *const c_char,
) -> c_int {
    // SAFETY: the header asks for C strings.
    let [key, value] = [key, value].map(|text| unsafe { CStr::from_ptr(text) }.to_string_lossy());
    handle.attempt(|sampler| {
        let mut config = sampler.config().clone();
        config
            .set(&key, &value)
            .and_then(|()| sampler.configure(config))
    })
}

#[unsafe(no_mangle)]
extern "C" fn tl_sampler_start(handle: &mut Handle) -> c_int {
    let result = handle.attempt(Sampler::start);
    if result == 0 {
        handle.event = handle
            .sampler
            .status()
            .event
            .and_then(|name| CString::new(name).ok())
            .unwrap_or_default();
    }
    result
}

#[unsafe(no_mangle)]
extern "C" fn tl_sampler_stop(handle: &mut Handle) -> c_int {
    handle.attempt(Sampler::stop)
}

#[unsafe(no_mangle)]
extern "C" fn tl_sampler_flush(handle: &mut Handle) -> c_int {
    handle.attempt(Sampler::flush)
}

#[unsafe(no_mangle)]
extern "C" fn tl_sampler_error(handle: &Handle) -> *const c_char {
    handle.error.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn tl_sampler_status(handle: &Handle) -> Status {
    let crate::Status {
        running,
        dropped,
        missed_threads,
        ..
    } = handle.sampler.status();
    Status {
        running: running.into(),
        event: handle.event.as_ptr(),
        samples: handle.sampler.samples(),
        dropped,
        missed_threads,
    }
}

#[unsafe(no_mangle)]
extern "C" fn tl_sampler_each(
    handle: &Handle,
    visit: extern "C" fn(*const u64, usize, u64, *mut c_void),
    data: *mut c_void,
) {
    for (stack, count) in handle.sampler.stacks() {
        visit(stack.frames().as_ptr(), stack.depth(), count, data);
    }
}
