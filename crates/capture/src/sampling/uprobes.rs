//! Defines the kernel's uprobes on the entries and exits of the `--probe` functions that are not patched.
//!
//! An exit is normally caught by a return probe, which replaces the return address on the stack. That
//! breaks a program that walks its own stack, as C++ exceptions and Go do. In such a file, each return
//! instruction gets an ordinary uprobe instead.

use taillight_builder::arch;
use taillight_builder::modules::ModuleFile;
use taillight_perf::{Event, Tracefs};
use taillight_symbols::{Binary, FileAddress};

use super::uprobe_stack::Edge;
use crate::named_functions::{NamedFunction, UprobedFunction};
use crate::{Error, sys};

const MAX_UPROBES: usize = 128;
/// A file with one of these sections may walk its own stack.
const STACK_WALKING_SECTIONS: [&str; 2] = [".gcc_except_table", ".gopclntab"];

/// A uprobe that is defined in tracefs, and can be opened as a perf event.
pub struct Uprobe {
    pub event: Event,
    pub function: String,
    pub edge: Edge,
}

/// The result of [`define`].
#[derive(Default)]
pub struct Defined {
    /// In the order in which they must be opened.
    pub uprobes: Vec<Uprobe>,
    /// One for each function whose time may be measured only in part.
    pub warnings: Vec<String>,
}

/// An instruction that gets a uprobe.
struct Placement {
    address: FileAddress,
    edge: Edge,
    is_return_probe: bool,
}

/// Defines the uprobes of `functions`.
pub fn define(
    functions: &[UprobedFunction],
    mut tracefs: Option<&mut Tracefs>,
) -> Result<Defined, Error> {
    let mut defined = Defined::default();
    for UprobedFunction { function, reason } in functions {
        let refuse =
            |cause: String| Error::Refused(format!("cannot probe {}: {cause}", function.name));
        let tracefs =
            (tracefs.as_deref_mut()).ok_or_else(|| refuse(needs_root(reason.as_deref())))?;
        defined
            .add(&function.file, function, tracefs)
            .map_err(refuse)?;
        if let Some(reason) = reason {
            (defined.warnings).push(format!(
                "{} is timed by uprobes, because {reason}",
                function.name
            ));
        }
    }
    Ok(defined)
}

/// `reason` says why the function is not patched, unless no patch was asked for.
fn needs_root(reason: Option<&str>) -> String {
    let remedy = if sys::effective_uid() == 0 {
        "and a /sys/kernel/tracing that it may mount"
    } else {
        "so run taillight with sudo"
    };
    let unpatched = match reason {
        Some(reason) => format!("it cannot be patched, because {reason}. That leaves"),
        None => "with --calls compiled, --probe uses".into(),
    };
    format!("{unpatched} the kernel's uprobes. Those need root, {remedy}")
}

impl Defined {
    /// Defines the uprobes of one function, or says why that is not possible.
    fn add(
        &mut self,
        file: &ModuleFile,
        function: &NamedFunction,
        tracefs: &mut Tracefs,
    ) -> Result<(), String> {
        let binary = file.binary.as_ref().expect("the file has functions");
        let placements = self.place(file, binary, function);
        if self.uprobes.len() + placements.len() > MAX_UPROBES {
            return Err(format!(
                "that makes over {MAX_UPROBES} entries and exits to probe"
            ));
        }
        // Of several uprobes on one instruction, the last to be opened fires first. So the entry is last.
        for placement in placements.iter().rev() {
            let offset = binary
                .offset_of(placement.address)
                .ok_or("its code is not in the file")?;
            let event = tracefs
                .uprobe(binary.file(), offset, placement.is_return_probe)
                .map_err(|error| format!("the kernel refuses a uprobe there: {error}"))?;
            self.uprobes.push(Uprobe {
                event,
                function: function.name.clone(),
                edge: placement.edge,
            });
        }
        Ok(())
    }

    /// Chooses where a function's uprobes go: its entry first, and then its exits.
    fn place(
        &mut self,
        file: &ModuleFile,
        binary: &Binary,
        function: &NamedFunction,
    ) -> Vec<Placement> {
        let mut placements = vec![Placement {
            address: function.start,
            edge: Edge::Entry,
            is_return_probe: false,
        }];
        let walks_stack = STACK_WALKING_SECTIONS
            .iter()
            .any(|section| binary.has_section(section));
        if walks_stack && let Some((_, body)) = file.body_at(function.start) {
            for &address in body.returns.iter().chain(&body.jumps_out) {
                placements.push(Placement {
                    address,
                    edge: Edge::Exit { popped_bytes: 0 },
                    is_return_probe: false,
                });
            }
            if !body.jumps_out.is_empty() {
                self.warnings.push(format!(
                    "{} may end in a tail call, whose time is not counted. Exceptions would not survive a probe on its return",
                    function.name
                ));
            }
        } else {
            placements.push(Placement {
                address: function.start,
                edge: Edge::Exit {
                    popped_bytes: arch::RETURN_POPS,
                },
                is_return_probe: !walks_stack,
            });
        }
        placements
    }
}
