//! The table in which the drain loop looks up each record's site.
//!
//! A site is one place in the target that calls a hook or a probe. There is a lookup for every
//! record, so a site is packed into 16 bytes.
//!
//! Terms:
//! - A control block is the shared memory that holds one process's tracing state.
//! - To mute a function is to stop tracing its calls, to save overhead.
//! - A group is all the functions of one name in one module, which are muted together.

use taillight_recording::FunctionId;
use taillight_runtime::abi::{Record, SITES, STUB_SITES, hook};

use crate::tracing::shadow_stack::{CallEntry, CallExit, FrameLayout};

/// In a packed site, the hook is the low byte of a word, and the stack pointer's slack is the rest.
const SP_SLACK_SHIFT: u32 = 8;

/// What the drain loop needs to know of a site.
#[derive(Clone, Copy, Default)]
pub struct Site {
    /// The function that is entered or left. For a probe, the probe's name.
    pub function: FunctionId,
    /// The id of the group that the function is muted with. For a probe, the id of its stage's name.
    pub group: u32,
    pub layout: FrameLayout,
    /// What the site does: a [`hook`], or zero if the site is not resolved yet.
    pub hook: u8,
}

impl Site {
    #[inline(always)]
    pub fn is_resolved(&self) -> bool {
        self.hook != 0
    }

    #[inline(always)]
    pub fn is_exit(&self) -> bool {
        matches!(self.hook, hook::EXIT | hook::TAIL_EXIT)
    }

    #[inline(always)]
    pub fn is_probe(&self) -> bool {
        (hook::SPAN_BEGIN..=hook::TRACING_LABEL).contains(&self.hook)
    }

    /// The entry that a record of this site stands for, given the record's `what` and stack pointer.
    #[inline(always)]
    pub fn call_entry(&self, what: u32, sp: u32) -> CallEntry {
        CallEntry {
            function: self.function,
            group: self.group,
            site: what,
            layout: self.layout,
            sp,
        }
    }

    /// The exit that a record of this site stands for, given the record's stack pointer.
    #[inline(always)]
    pub fn call_exit(&self, sp: u32) -> CallExit {
        CallExit {
            function: self.function,
            sp,
            is_tail_call: self.hook == hook::TAIL_EXIT,
        }
    }
}

/// The index of the site that a record's `what` names. A marker gives an index beyond the table.
#[inline(always)]
pub fn site_index(what: u32) -> usize {
    (what / Record::SITE_STEP) as usize
}

/// A packed [`Site`] for each index of the site array in the process's control block, and then for
/// each site of a stub.
///
/// The elements are plain integers so that the table can be allocated as zero pages, which take no
/// memory until they are written.
pub type SiteTable = [[u32; 4]; SITES + STUB_SITES];

/// A table in which no site is resolved.
pub fn empty_table() -> Box<SiteTable> {
    vec![[0; 4]; SITES + STUB_SITES]
        .try_into()
        .expect("it has that length")
}

impl Site {
    /// The site that a record's `what` names. Returns `None` for a marker, or any other non-site.
    #[inline(always)]
    pub fn of_record(what: u32, table: &SiteTable) -> Option<Self> {
        Some(Self::unpack(*table.get(site_index(what))?))
    }

    #[inline(always)]
    pub fn unpack(packed: [u32; 4]) -> Self {
        let [function, group, frame_bytes, slack_and_hook] = packed;
        Self {
            function: FunctionId(function),
            group,
            layout: FrameLayout {
                frame_bytes,
                sp_slack: slack_and_hook >> SP_SLACK_SHIFT,
            },
            hook: slack_and_hook as u8,
        }
    }

    pub fn pack(self) -> [u32; 4] {
        let slack_and_hook = self.layout.sp_slack << SP_SLACK_SHIFT | u32::from(self.hook);
        [
            self.function.0,
            self.group,
            self.layout.frame_bytes,
            slack_and_hook,
        ]
    }
}
