//! Works out the writes that bring one page of code to the state that is wanted.
//!
//! A write is a system call, and C++ has dozens of hook calls in a page. So all the changes to a page
//! are made in one write, which puts the bytes between them back as they were. That is done only on a
//! page that nothing else has changed: a debugger could remove its breakpoint just before such a write
//! restored it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use super::IndirectCall;
use super::arch::{CHANGED_BYTES, MAY_WRITE_RANGES};
use super::file_code::PageBytes;

/// A call of a hook.
pub struct HookCall {
    pub call: IndirectCall,
    /// The call is wanted while this is at most the trace level.
    pub mute_level: u32,
    /// As far as the recorder knows. A module that is loaded again has all its calls back.
    pub is_muted: bool,
}

/// A page of code with hook calls that are, or once were, to be patched out.
pub struct Page {
    /// As in the file.
    pub original: Rc<PageBytes>,
    /// By offset in the page.
    pub calls: BTreeMap<usize, HookCall>,
}

impl Page {
    /// Mutes or restores each call whose mute level `is_chosen`, in `contents`, which were read from
    /// the process. Returns the ranges to write back.
    pub fn change(
        &mut self,
        contents: &mut PageBytes,
        to_muted: bool,
        is_chosen: impl Fn(u32) -> bool,
    ) -> Vec<Range<usize>> {
        let mut expected = *self.original;
        let mut changes = Vec::new();
        for (&offset, hook_call) in &mut self.calls {
            let range = offset..offset + CHANGED_BYTES;
            let IndirectCall { live, muted, .. } = hook_call.call;
            let bytes = &mut contents[range.clone()];
            if *bytes != live && *bytes != muted {
                continue;
            }
            if is_chosen(hook_call.mute_level) {
                let wanted = if to_muted { muted } else { live };
                if *bytes != wanted {
                    bytes.copy_from_slice(&wanted);
                    changes.push(range.clone());
                }
            }
            hook_call.is_muted = *bytes == muted;
            expected[range].copy_from_slice(bytes);
        }
        match &changes[..] {
            [first, .., last] if MAY_WRITE_RANGES && expected == *contents => {
                let whole = first.start..last.end;
                Vec::from([whole])
            }
            _ => changes,
        }
    }
}

#[cfg(test)]
mod tests {
    use taillight_symbols::FileAddress;

    use super::*;

    const LIVE: [u8; CHANGED_BYTES] = [1; CHANGED_BYTES];
    const MUTED: [u8; CHANGED_BYTES] = [2; CHANGED_BYTES];
    const BREAKPOINT: u8 = 0xcc;

    /// Calls at 16, 32 and 48, whose mute levels are their offsets.
    fn page() -> Page {
        let call = IndirectCall {
            live: LIVE,
            muted: MUTED,
            got_slot: FileAddress(0),
        };
        let at = |offset: usize| HookCall {
            call,
            mute_level: offset as u32,
            is_muted: false,
        };
        Page {
            original: Rc::new([1; 4096]),
            calls: BTreeMap::from([16, 32, 48].map(|offset| (offset, at(offset)))),
        }
    }

    fn starts(writes: Vec<Range<usize>>) -> Vec<usize> {
        writes.iter().map(|write| write.start).collect()
    }

    #[test]
    fn the_chosen_calls_change_together_and_come_back() {
        let mut page = page();
        let mut contents = *page.original;
        let writes = page.change(&mut contents, true, |level| level != 32);
        assert_eq!(writes.len(), if MAY_WRITE_RANGES { 1 } else { 2 });
        assert_eq!([16, 32, 48].map(|offset| contents[offset]), [2, 1, 2]);
        assert!(
            page.change(&mut contents, true, |level| level != 32)
                .is_empty()
        );
        page.change(&mut contents, false, |_| true);
        assert_eq!(contents, *page.original);
    }

    #[test]
    fn a_breakpoint_is_never_written() {
        let mut page = page();
        let mut between = *page.original;
        between[20] = BREAKPOINT;
        assert_eq!(
            starts(page.change(&mut between, true, |_| true)),
            [16, 32, 48]
        );

        let mut on_a_call = *page.original;
        on_a_call[32] = BREAKPOINT;
        assert_eq!(
            starts(page.change(&mut on_a_call, true, |_| true)),
            [16, 48]
        );
        assert_eq!(on_a_call[32], BREAKPOINT);
    }
}
