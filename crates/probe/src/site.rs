//! How a probe reaches the runtime, as in `taillight.h`. Only this crate's macros and `taillight-tracing` may use it.

#[derive(Debug)]
#[repr(u64)]
pub enum Kind {
    SpanBegin = 1,
    SpanEnd,
    RequestBegin,
    RequestWait,
    RequestStage,
    RequestEnd,
    Counter,
    Trigger,
    LabelText,
    RequestLabel,
    TracingOpen,
    TracingParent,
    TracingEnter,
    TracingExit,
    TracingClose,
    TracingLabel,
}

/// The bytes of a label that are kept.
pub const LABEL_BYTES: usize = 128;

/// Whether the runtime is in the process.
#[inline(always)]
pub fn is_connected() -> bool {
    entry().is_some()
}

#[derive(Debug)]
#[repr(C)]
pub struct Site {
    kind: Kind,
    name: *const u8,
    stage: *const u8,
}

// SAFETY: it points only to static text.
unsafe impl Sync for Site {}
// SAFETY: as above.
unsafe impl Send for Site {}

type Entry = Option<extern "C" fn(&Site, u64)>;

impl Site {
    pub const fn new(kind: Kind, name: &'static str, stage: &'static str) -> Self {
        assert!(matches!(
            (name.as_bytes(), stage.as_bytes()),
            ([.., 0], [.., 0])
        ));
        Self {
            kind,
            name: name.as_ptr(),
            stage: stage.as_ptr(),
        }
    }

    #[inline(always)]
    pub fn fire(&'static self, value: u64) {
        if let Some(entry) = entry() {
            entry(self, value);
        }
    }

    /// Sends `text` in pieces, and then fires.
    #[inline]
    pub fn fire_with_label(&'static self, value: u64, text: &[u8]) {
        if is_connected() {
            for piece in text[..text.len().min(LABEL_BYTES)].chunks(size_of::<u64>()) {
                let mut bytes = [0; size_of::<u64>()];
                bytes[..piece.len()].copy_from_slice(piece);
                crate::site!(LabelText, "", "").fire(u64::from_le_bytes(bytes));
            }
            self.fire(value);
        }
    }
}

/// Each object file gets a word of its own, and a note through which the runtime finds and sets it.
#[cfg(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    not(miri)
))]
#[inline(always)]
fn entry() -> Entry {
    macro_rules! load {
        ($($instruction:literal),*) => {{
            let word: usize;
            // SAFETY: reads a word that is null, or was set before any of this module's code ran.
            unsafe {
                core::arch::asm!(
                    ".ifndef .Ltaillight_entry_noted",
                    ".set .Ltaillight_entry_noted, 1",
                    ".local taillight_entry",
                    ".comm taillight_entry, 8, 8",
                    ".pushsection .note.taillight, \"a\", %note",
                    ".balign 4",
                    ".long 10, 4, 1",
                    ".asciz \"Taillight\"",
                    ".balign 4",
                    ".long taillight_entry - .",
                    ".popsection",
                    ".endif",
                    $($instruction,)*
                    out(reg) word,
                    options(pure, nomem, nostack, preserves_flags),
                );
                core::mem::transmute::<usize, Entry>(word)
            }
        }};
    }
    #[cfg(target_arch = "x86_64")]
    return load!("mov {0}, [rip + taillight_entry]");
    #[cfg(target_arch = "aarch64")]
    return load!(
        "adrp {0}, taillight_entry",
        "ldr {0}, [{0}, :lo12:taillight_entry]"
    );
}

#[cfg(not(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    not(miri)
)))]
fn entry() -> Entry {
    None
}
