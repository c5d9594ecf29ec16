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
    let has_table = if file.arch.has_fixed_width() {
        vec![false; survey.parts.len()]
    } else {
        jump_tables::find(file, &mut survey)?
    };
    let mut free_padding = dead_padding(file, &survey);

    let mut plan = Plan::default();
    let mut groups = join::groups(&survey);
    // Every function may use the padding after its own code before another hops to it.
    for strategy in [Strategy::InPlace, Strategy::PreferHops, Strategy::AvoidHops] {
        groups.retain(|group| {
            match Function::analyse(file, &survey, &has_table, group) {
                Ok(function) => {
                    match lay_out(file.arch, &survey, &function, strategy, &mut free_padding) {
                        Some(laid_out) => plan.functions.push(laid_out),
                        None => return true,
                    }
                }
                Err(reason) => plan.refused.push(RefusedFunction {
                    start: survey.parts[group.first].code.start,
                    reason,
                }),
            }
            false
        });
    }
    for group in groups {
        plan.refused.push(RefusedFunction {
            start: survey.parts[group.first].code.start,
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
