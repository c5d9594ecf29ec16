//! Adds the functions that `--probe` and `--value` name to a [`Selection`]. A `--probe` function that
//! cannot be patched is left to the kernel's uprobes.

use taillight_planner::ElfFile;
use taillight_recording::Patches;
use taillight_runtime::abi::VALUE_READS;
use taillight_symbols::{FileAddress, ValueName};

use super::{ProbeSupport, Selection, traceable, with_tail_callees};
use crate::named_functions::{NamedFunction, UprobedFunction};
use crate::tracing::stubs::catalog::StubFunction;
use crate::tracing::stubs::named_value::NamedValue;

impl Selection {
    fn patchable(&self, named: &NamedFunction) -> Result<StubFunction, String> {
        let planned = self.catalog.plan(&named.file);
        let planned = planned.map_err(|error| format!("{}: {error}", named.file.path.display()))?;
        traceable(&planned, named.start)
    }

    /// Adds the `functions` that one `--probe` argument matches. Those that cannot be patched are left to
    /// uprobes. If there are no uprobes and a glob has matched another function that can be patched, they
    /// only cause a warning.
    pub(super) fn add_probe(
        &mut self,
        functions: Vec<NamedFunction>,
        is_glob: bool,
        patches: Patches,
        support: &ProbeSupport,
    ) {
        let mut left_alone = Vec::new();
        let mut any_is_timed = false;
        for named in functions {
            let patched = match (patches, &support.obstacle) {
                (Patches::None, _) => Err(None),
                (_, Some(obstacle)) => Err(Some(obstacle.clone())),
                _ => self.patchable(&named).map_err(Some),
            };
            match patched {
                Ok(function) => {
                    any_is_timed = true;
                    self.add_probed(function);
                }
                Err(reason) => left_alone.push(UprobedFunction {
                    function: named,
                    reason,
                }),
            }
        }
        for left in left_alone {
            if is_glob && any_is_timed && !support.has_uprobes {
                let (name, reason) = (left.function.name, left.reason.unwrap_or_default());
                self.advice
                    .add(name, format!("is not timed, because {reason}"));
            } else if !self
                .uprobed
                .iter()
                .any(|known| known.function.is_same_as(&left.function))
            {
                self.uprobed.push(left);
            }
        }
    }

    /// Adds a function and all that its tail calls lead to, since its call ends only when they return.
    fn add_probed(&mut self, function: StubFunction) {
        let name = || {
            function
                .planned
                .file
                .name_or_address(FileAddress(function.plan().start))
        };
        for reached in with_tail_callees([function.clone()]) {
            let mut targets = reached.plan().tail_targets.iter();
            if targets.any(|&target| reached.planned.function_at(target).is_none()) {
                let remark = "may end in a tail call of other code, whose time is not counted";
                self.advice.add(name(), remark.into());
            }
            if self.probed.insert(reached.sites().start) {
                self.probed_files
                    .insert(reached.planned.file.stamp, reached.planned);
            }
        }
    }

    pub(super) fn add_value(&mut self, named: &NamedFunction, what: &str) -> Result<(), String> {
        let name: ValueName = what.parse().map_err(|error| format!("{error}"))?;
        let function = (self.patchable(named))
            .map_err(|reason| format!("{} cannot be patched, because {reason}", named.name))?;
        let binary = named.file.binary.as_ref().expect("the file has functions");
        let location =
            (binary.locate_value(named.start, &name)).map_err(|error| error.to_string())?;
        let elf =
            ElfFile::parse(&function.planned.code.bytes).map_err(|error| error.to_string())?;
        if !location.at_return && !taillight_planner::keeps_arguments(&elf, function.plan()) {
            return Err(format!(
                "{} changes its arguments before there is room for a patch",
                named.name
            ));
        }
        if location.at_return && !function.plan().tail_targets.is_empty() {
            let remark = format!("may end in a tail call, and such a call has no {what}");
            self.advice.add(named.name.clone(), remark);
        }
        let is_known =
            |value: &NamedValue| value.function.sites() == function.sites() && value.name == what;
        if self.values.iter().any(is_known) {
            return Ok(());
        }
        if self.values.len() == VALUE_READS {
            return Err(format!("that makes over {VALUE_READS} values to record"));
        }
        self.add_probed(function.clone());
        self.values.push(NamedValue {
            function,
            name: what.into(),
            location,
        });
        Ok(())
    }
}
