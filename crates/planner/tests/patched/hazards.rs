//! Shapes of code that compilers seldom make, written in assembly.

use taillight_planner::Refusal;

use crate::program::PatchedRun;
use crate::rewrite::Counts;

/// `call_each.c` calls each case this often.
const FOUR_CALLS: Counts = Counts {
    entries: 4,
    exits: 4,
};

#[test]
#[cfg(target_arch = "x86_64")]
fn x86_64_hazards_are_counted_exactly_or_refused_with_their_reason() {
    for linking in ["-pie", "-no-pie", "-static"] {
        let run = PatchedRun::of("gcc", &[linking, "call_each.c", "hazards_x86_64.S"], "env");
        let program = &run.program;
        for name in [
            "loop_into_prologue",
            "loop_to_first_byte",
            "adjacent_relative_tables",
            "table_with_cold_first_entry",
            "computed_goto",
            "jump_over_lock",
            "one_byte",
            "calls_at_second_byte",
            "landing_marker",
            "short_conditional_tail_call",
            "far_conditional_tail_call",
            "indirect_tail_call",
            "tail_call_through_memory",
            "displaced_operand_with_constant",
            "jump_to_return",
            "returns_after_call_with_no_padding",
            "makes_system_call",
            "state_at_cold_jump",
            "never_returns_on_one_path",
            "calls_code_without_fde",
            "fallen_into",
        ] {
            assert_eq!(program.counts(name), FOUR_CALLS, "{name} {linking}");
        }
        assert_eq!(
            program.counts("rep_ret"),
            Counts {
                entries: 5,
                exits: 5
            }
        );
        assert_eq!(
            program.counts("entered_from_code_without_fde"),
            Counts {
                entries: 0,
                exits: 4
            }
        );

        for (name, reason) in [
            ("falls_through", Refusal::FallsThrough),
            ("shares_code", Refusal::SharedCode),
            ("shared_with", Refusal::SharedCode),
            ("reads_data_in_code", Refusal::DataInCode),
            ("points_to_data_in_code", Refusal::DataInCode),
            ("has_invalid_bytes", Refusal::Undecodable),
            ("has_unreached_code", Refusal::UnreachedCode),
            ("jumps_by_arithmetic", Refusal::UnknownJump),
            ("retpoline", Refusal::CalledInside),
            ("restartable_sequence", Refusal::RestartableSequence),
            ("keeps_frame", Refusal::LeavesWithFrame),
            ("too_short", Refusal::NoRoom),
            ("_start", Refusal::NotCalled),
        ] {
            assert_eq!(program.refusal(name), Some(reason), "{name} {linking}");
        }
    }
}

#[test]
fn aarch64_hazards_under_qemu_are_counted_exactly_or_refused_with_their_reason() {
    let run = PatchedRun::of(
        "aarch64-linux-gnu-gcc",
        &["-static", "call_each.c", "hazards_aarch64.S"],
        "qemu-aarch64",
    );
    for name in [
        "one_instruction",
        "loop_to_first_instruction",
        "starts_with_adrp",
        "starts_with_adr",
        "starts_with_cbz",
        "conditional_tail_calls",
        "tail_call",
        "indirect_tail_call",
        "landing_markers",
        "switch_without_frame",
    ] {
        assert_eq!(run.program.counts(name), FOUR_CALLS, "{name}");
    }
    assert_eq!(
        run.program.counts("seven"),
        Counts {
            entries: 15,
            exits: 15
        }
    );
    for name in ["reads_data_in_code", "points_to_data_in_code"] {
        assert_eq!(
            run.program.refusal(name),
            Some(Refusal::DataInCode),
            "{name}"
        );
    }
}
