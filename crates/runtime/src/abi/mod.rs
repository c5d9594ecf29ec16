//! The memory that the runtime and the recorder share.
//!
//! It is System V shared memory, which needs no descriptor and no file system, cannot be
//! truncated under a reader, and is freed with its last user. The recorder makes one [`Session`].
//! Each traced process makes one segment when it starts, whose parts [`Memory`] finds. Its threads'
//! rings come out of that segment, so that no hook has to make a system call.
//!
//! Every field is an atomic, so any bytes are a valid value and either side may write at any time.

mod control;
mod memory;
mod ring;
mod samples;
mod session;
mod site;
mod stubs;
mod system_calls;

pub use control::{CONTROL_MAGIC, Control, Mode, Module, Patch, level};
pub use control::{MODULES, NO_MODULE, PATH_BYTES};
pub use memory::{Layout, Memory};
pub use ring::{BLOCK_BYTES, BLOCK_SLOTS, Block, BlockInfo, BlockStack, Pool, Record, marker};
pub use samples::{SAMPLES_MAGIC, SampleSlot, Samples, slot};
pub use session::{COUNTERS, Counter, FILTERED, Failures, Header, Session, Settings};
pub use session::{SESSION_VARIABLE, SessionVariable, is_held};
pub use site::{CALIBRATION_CALLS, LABEL_BYTES, Probe, SITES, Site, hook, mute_level};
pub use stubs::{AREAS, CodeArea, Host, TEXT_BYTES, VALUE_READS, VALUE_STEPS, ValueRead};
pub use stubs::{COUNT_SLOTS, COUNT_STRIPES, CountStripe, StubState, invitation, stub_flag};
pub use stubs::{RED_ZONE_BYTES, THREAD_SLOT_BYTES, THREAD_SLOTS};
pub use stubs::{STUB_CALIBRATE_ENTER, STUB_CALIBRATE_EXIT, STUB_SITES, stub_what};
pub use system_calls::{
    CLOSE_COUNTS, CallHead, CallKind, LARGE_FUTEX_VALUE, STACK_WORDS, TRACED_CALLS,
};
pub use system_calls::{CLOSE_WORD, FIRST_FUNCTION_SITE, SYSTEM_CALL_WORD, SYSTEM_RETURN_WORD};
