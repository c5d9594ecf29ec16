//! Samples a whole program when the shared library is in `LD_PRELOAD`. The settings come from
//! `TAILLIGHT_SAMPLER_*` variables.

use std::ffi::CStr;
use std::io::Write;
use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::config::KEYS;
use crate::{Config, Error, Sampler};

static SAMPLER: Mutex<Option<Sampler>> = Mutex::new(None);
/// The process that started the sampler. A forked child must not stop it at exit.
static PID: AtomicU32 = AtomicU32::new(0);

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = on_load;

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = on_exit;

fn warn(message: &dyn std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "taillight-sampler: {message}");
}

/// Whether `LD_PRELOAD` names this library. A program that links the library starts its own
/// sampler.
fn is_preloaded() -> Option<bool> {
    let list = std::env::var("LD_PRELOAD").ok()?;
    // SAFETY: zeroes are a valid `Dl_info`, and its name lives as long as this library is loaded.
    let path = unsafe {
        let mut info = std::mem::zeroed::<libc::Dl_info>();
        if libc::dladdr(on_load as *const _, &mut info) == 0 || info.dli_fname.is_null() {
            return None;
        }
        CStr::from_ptr(info.dli_fname)
    };
    let own = path.to_str().ok()?.rsplit('/').next();
    Some(
        list.split([':', ' '])
            .any(|entry| entry.rsplit('/').next() == own),
    )
}

fn start() -> Result<Sampler, Error> {
    let mut config = Config::default();
    for key in KEYS {
        if let Ok(value) = std::env::var(format!("TAILLIGHT_SAMPLER_{}", key.to_uppercase()))
            && !value.is_empty()
        {
            config.set(key, &value)?;
        }
    }
    let mut sampler = Sampler::new(config)?;
    sampler.yield_to_busier_processes();
    sampler.start()?;
    if sampler
        .config()
        .event
        .as_deref()
        .is_some_and(|asked| asked != taillight_perf::TIMER)
        && sampler.status().event.as_deref() == Some(taillight_perf::TIMER)
    {
        warn(&"perf events are denied here, so samples come from a timer");
    }
    Ok(sampler)
}

extern "C" fn on_load() {
    if let (Some(true), Ok(mut slot)) = (is_preloaded(), SAMPLER.lock()) {
        PID.store(std::process::id(), Relaxed);
        *slot = start()
            .inspect_err(|error| warn(&format!("{error}. The program runs unsampled")))
            .ok();
    }
}

extern "C" fn on_exit() {
    if PID.load(Relaxed) == std::process::id()
        && let Some(mut sampler) = SAMPLER.lock().ok().and_then(|mut slot| slot.take())
    {
        if let Err(error) = sampler.stop() {
            warn(&error);
        }
        if let missed @ 1.. = sampler.status().missed_threads {
            warn(&format!(
                "{missed} threads were not sampled. Raise `ulimit -l`"
            ));
        }
    }
}
