//! Plans every function of a file.

use crate::address_set::AddressSet;
use crate::elf::ElfFile;
use crate::function::Function;
use crate::plan::{Plan, RefusedFunction};
use crate::refusal::{FileRefusal, Refusal};
use crate::regions::{Strategy, lay_out};
use crate::survey::Survey;
use crate::{join, jump_tables};

/// Decides, for each function in `.eh_frame`, how to patch it or why not to.
pub fn plan(file: &ElfFile<'_>) -> Result<Plan, FileRefusal> {
    let mut survey = Survey::of(file)?;
    if !file.arch.has_fixed_width() {
        jump_tables::find(file, &mut survey)?;
    }
    let mut free_padding = dead_padding(file, &survey);
    let mut try_strategy = |function: &Function<'_>, strategy| {
        lay_out(file.arch, &survey, function, strategy, &mut free_padding)
    };

    // Every function may use the padding after its own code before another hops to it.
    let mut plan = Plan::default();
    let mut without_room = Vec::new();
    for group in join::groups(&survey) {
        match Function::analyse(file, &survey, &group) {
            Ok(function) => match try_strategy(&function, Strategy::InPlace) {
                Some(laid_out) => plan.functions.push(laid_out),
                None => without_room.push(function),
            },
            Err(reason) => plan.refused.push(RefusedFunction {
                start: survey.parts[group.first].code.start,
                reason,
            }),
        }
    }
    for strategy in [Strategy::PreferHops, Strategy::AvoidHops] {
        for function in std::mem::take(&mut without_room) {
            match try_strategy(&function, strategy) {
                Some(laid_out) => plan.functions.push(laid_out),
                None => without_room.push(function),
            }
        }
    }
    for function in without_room {
        plan.refused.push(RefusedFunction {
            start: function.start,
            reason: Refusal::NoRoom,
        });
    }
    plan.functions.sort_by_key(|function| function.start);
    plan.refused.sort_by_key(|function| function.start);
    Ok(plan)
}

/// The padding that never runs: each run, up to the first address that something leads to.
fn dead_padding(file: &ElfFile<'_>, survey: &Survey) -> AddressSet {
    let mut dead = AddressSet::new(file.code_span.clone());
    for run in &survey.padding_runs {
        for address in run.clone() {
            if survey.may_be_entered(address) || survey.jump_targets.contains(address) {
                break;
            }
            dead.insert(address);
        }
    }
    dead
}
