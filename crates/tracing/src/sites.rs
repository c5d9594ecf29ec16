//! Gives each `tracing` callsite a probe site that has its span's name.
//!
//! A probe's macro needs its name as a literal, so these sites are made on first use.

use std::sync::OnceLock;

use taillight_probe::site;
use taillight_probe::site::{Kind, Site};
use tracing_core::Metadata;

const SLOTS: usize = 1 << 13;
/// How many slots are tried for one callsite.
const MOST_STEPS: usize = 64;

struct Slot {
    /// The address of the callsite's metadata.
    key: usize,
    site: Site,
}

static TABLE: [OnceLock<Slot>; SLOTS] = [const { OnceLock::new() }; SLOTS];

/// The site that opens a span. Callsites that find no room in the table share a name.
#[inline]
pub fn opening(metadata: &'static Metadata) -> &'static Site {
    let key = std::ptr::from_ref(metadata).addr();
    let home = key / align_of::<Metadata>();
    for step in 0..MOST_STEPS {
        let slot = TABLE[(home + step) % SLOTS].get_or_init(|| Slot {
            key,
            site: Site::new(
                Kind::TracingOpen,
                format!("{}\0", metadata.name()).leak(),
                "\0",
            ),
        });
        if slot.key == key {
            return &slot.site;
        }
    }
    site!(TracingOpen, "[other spans]", "")
}
