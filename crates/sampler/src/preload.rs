//! Samples a whole program into which the shared library is preloaded.

use std::ffi::CStr;
use std::io::Write;
use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::config::KEYS;
use crate::{Config, Error, Sampler};

static SAMPLER: Mutex<Option<Sampler>> = Mutex::new(None);
static PID: AtomicU32 = AtomicU32::new(0);

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = on_load;

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = on_exit;

fn say(message: &dyn std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "taillight-sampler: {message}");
}

/// A program that links the library starts its own sampler.
fn is_preloaded() -> Option<bool> {
    let list = std::env::var("LD_PRELOAD").ok()?;
    // SAFETY: zeroes are valid for the answer, whose name lives as long as this code is loaded.
    let path = unsafe {
        let mut info = std::mem::zeroed::<libc::Dl_info>();
        (libc::dladdr(on_load as *const _, &mut info) != 0 && !info.dli_fname.is_null())
            .then(|| CStr::from_ptr(info.dli_fname))?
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
        let value = std::env::var(format!("TAILLIGHT_SAMPLER_{}", key.to_uppercase()));
        value
            .iter()
            .filter(|value| !value.is_empty())
            .try_for_each(|value| config.set(key, value))?;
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
        say(&"perf events are denied here, so samples come from a timer");
    }
    Ok(sampler)
}

extern "C" fn on_load() {
    if let (Some(true), Ok(mut slot)) = (is_preloaded(), SAMPLER.lock()) {
        PID.store(std::process::id(), Relaxed);
        *slot = start()
            .inspect_err(|error| say(&format!("{error}. The program runs unsampled")))
            .ok();
    }
}

extern "C" fn on_exit() {
    if PID.load(Relaxed) == std::process::id()
        && let Some(mut sampler) = SAMPLER.lock().ok().and_then(|mut slot| slot.take())
    {
        sampler.stop().unwrap_or_else(|error| say(&error));
        if let missed @ 1.. = sampler.status().missed_threads {
            say(&format!(
                "{missed} threads were not sampled. Raise `ulimit -l`"
            ));
        }
    }
}
