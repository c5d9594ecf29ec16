//! Plans every function of a file.

use crate::address_set::AddressSet;
use crate::elf::ElfFile;
use crate::function::Function;
use crate::plan::{Plan, RefusedFunction};
use crate::refusal::{FileRefusal, Refusal};
use crate::regions::{Strategy, lay_out};
use crate::survey::Survey;
use crate::{join, jump_tables, system_calls};

/// Decides, for each function in `.eh_frame`, how to patch it or why not to.
pub fn plan(file: &ElfFile<'_>) -> Result<Plan, FileRefusal> {
    plan_file(file, None)
}

/// Also plans the system calls whose number `is_wanted`, or is known only at run time.
pub fn plan_with_system_calls(
    file: &ElfFile<'_>,
    is_wanted: &dyn Fn(u32) -> bool,
) -> Result<Plan, FileRefusal> {
    plan_file(file, Some(is_wanted))
}

fn plan_file(
    file: &ElfFile<'_>,
    wanted_calls: Option<&dyn Fn(u32) -> bool>,
) -> Result<Plan, FileRefusal> {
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
        let mut analysed = Function::analyse(file, &survey, &group);
        if let (Ok(function), Some(is_wanted)) = (&mut analysed, wanted_calls) {
            plan.system_calls
                .extend(system_calls::plan(file, &survey, function, is_wanted));
        }
        match analysed {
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
    plan.system_calls.sort_by_key(|call| call.start);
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
