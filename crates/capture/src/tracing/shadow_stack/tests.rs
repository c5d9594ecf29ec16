//! Feeds the shadow stack hand-built entries and exits, as jumps and changes of stack leave them.

use taillight_recording::FunctionId;

use super::*;

const STACK_TOP: u32 = 0x7000_0000;
/// The stack of a coroutine or a signal handler.
const LOWER_STACK: u32 = 0x1000_0000;
const HIGHER_STACK: u32 = 0x9000_0000;

/// A call of the function with the one-letter `name`, whose return address is at `return_slot`.
fn call_at(name: char, return_slot: u32, frame_bytes: u32) -> CallEntry {
    CallEntry {
        function: FunctionId(name.into()),
        group: name.into(),
        site: name.into(),
        layout: FrameLayout {
            frame_bytes,
            ..FrameLayout::INLINED
        },
        sp: return_slot.wrapping_sub(frame_bytes),
    }
}

fn main_call() -> CallEntry {
    call_at('m', STACK_TOP, 40)
}

fn callee(name: char, caller: CallEntry) -> CallEntry {
    call_at(name, caller.sp.wrapping_sub(8), 40)
}

fn inlined(name: char, host: CallEntry) -> CallEntry {
    call_at(name, host.sp, 0)
}

fn exit_of(call: CallEntry) -> CallExit {
    CallExit {
        function: call.function,
        sp: call.sp,
        is_tail_call: false,
    }
}

fn tail_exit_of(call: CallEntry) -> CallExit {
    CallExit {
        function: call.function,
        sp: call.return_slot(),
        is_tail_call: true,
    }
}

/// A shadow stack with `calls` open.
fn stack_of(calls: &[CallEntry]) -> ShadowStack {
    let mut stack = ShadowStack::default();
    for &call in calls {
        assert_eq!(enter(&mut stack, call), ["enter"]);
    }
    stack
}

fn describe(event: Event) -> &'static str {
    match event {
        Event::Enter { .. } => "enter",
        Event::Exit => "exit",
        Event::Stray(_) => "stray",
        Event::Close(Ending::Inferred) => "inferred",
        Event::Close(Ending::Unseen) => "unseen",
        other => panic!("unexpected {other:?}"),
    }
}

/// The events of an entry. Also checks that the fast path declines any entry that needs repair.
fn enter(stack: &mut ShadowStack, call: CallEntry) -> Vec<&'static str> {
    let takes_fast_path = stack.can_push(&call);
    let mut events = Vec::new();
    stack.enter(call, &mut |event| events.push(describe(event)));
    assert!(!takes_fast_path || events == ["enter"], "{events:?}");
    events
}

fn exit(stack: &mut ShadowStack, exit: CallExit) -> Vec<&'static str> {
    let mut events = Vec::new();
    stack.exit(exit, &mut |event| events.push(describe(event)));
    events
}

fn mute(stack: &mut ShadowStack, name: char) -> Vec<&'static str> {
    let mut events = Vec::new();
    let was_muted = |group| group == u32::from(name);
    stack.abandon_exits(was_muted, &mut |event| events.push(describe(event)));
    events
}

/// The names of the open calls, outermost first.
fn open(stack: &ShadowStack) -> String {
    let name = |call: OpenCall| char::from_u32(call.function.0).unwrap();
    stack.open_calls().map(name).collect()
}

#[test]
fn a_call_after_longjmp_goes_under_the_caller_of_setjmp() {
    let main = main_call();
    let a = callee('a', main);
    let mut stack = stack_of(&[main, a, callee('b', a)]);
    assert_eq!(
        enter(&mut stack, callee('c', main)),
        ["inferred", "inferred", "enter"]
    );
    assert_eq!(open(&stack), "mc");
}

#[test]
fn a_large_frame_after_longjmp_is_not_taken_for_a_callee_of_the_skipped_call() {
    let main = main_call();
    let a = callee('a', main);
    let mut stack = stack_of(&[main, a]);
    // Its stack pointer is far below `a`'s. Only its return address shows that `a` is over.
    let large = call_at('c', a.return_slot(), 4096);
    assert_eq!(enter(&mut stack, large), ["inferred", "enter"]);
}

#[test]
fn a_return_after_longjmp_closes_the_skipped_calls_first() {
    let main = main_call();
    let a = callee('a', main);
    let b = callee('b', a);
    for exit_of_a in [exit_of(a), tail_exit_of(a)] {
        let mut stack = stack_of(&[main, a, b, callee('c', b)]);
        assert_eq!(
            exit(&mut stack, exit_of_a),
            ["inferred", "inferred", "exit"]
        );
        assert_eq!(open(&stack), "m");
    }
}

#[test]
fn longjmp_out_of_recursion_does_not_pair_the_outer_exit_with_the_inner_entry() {
    let outer = call_at('r', STACK_TOP, 40);
    let inner = callee('r', outer);
    for exit_of_outer in [exit_of(outer), tail_exit_of(outer)] {
        let mut stack = stack_of(&[outer, inner]);
        assert_eq!(exit(&mut stack, exit_of_outer), ["inferred", "exit"]);
    }
}

#[test]
fn longjmp_also_leaves_the_calls_inlined_into_the_caller_of_setjmp() {
    let main = main_call();
    let mut stack = stack_of(&[main, inlined('i', main), callee('a', main)]);
    enter(&mut stack, callee('b', main));
    assert_eq!(open(&stack), "mb");
}

#[test]
fn a_loop_that_jumps_out_of_an_inlined_call_does_not_deepen_the_stack() {
    let main = main_call();
    let mut stack = stack_of(&[main, inlined('i', main), inlined('j', main)]);
    assert_eq!(
        enter(&mut stack, inlined('i', main)),
        ["inferred", "inferred", "enter"]
    );
    assert_eq!(open(&stack), "mi");
}

#[test]
fn repair_works_where_the_low_half_of_the_stack_pointer_wraps() {
    let main = call_at('m', 64, 40);
    let a = callee('a', main);
    let mut stack = stack_of(&[main, a, callee('b', a)]);
    enter(&mut stack, callee('c', main));
    assert_eq!(open(&stack), "mc");
}

#[test]
fn a_handler_on_another_stack_closes_nothing_until_it_jumps_out() {
    for other_stack in [LOWER_STACK, HIGHER_STACK] {
        let main = main_call();
        let a = callee('a', main);
        let handler = call_at('h', other_stack, 40);
        let mut stack = stack_of(&[main, a, handler, callee('x', handler)]);
        enter(&mut stack, callee('b', main));
        assert_eq!(open(&stack), "mb");
    }
}

#[test]
fn a_coroutine_that_yields_is_closed_and_its_later_exit_is_stray() {
    let main = main_call();
    let coroutine = call_at('c', LOWER_STACK, 40);
    let mut stack = stack_of(&[main, coroutine]);
    assert_eq!(enter(&mut stack, callee('a', main)), ["inferred", "enter"]);
    assert_eq!(exit(&mut stack, exit_of(coroutine)), ["stray"]);
    assert_eq!(open(&stack), "ma");
}

#[test]
fn a_coroutine_whose_stack_is_a_local_array_does_not_close_the_arrays_owner() {
    let owner = call_at('o', STACK_TOP, 64 << 10);
    let mut stack = stack_of(&[owner]);
    assert_eq!(
        enter(&mut stack, call_at('c', STACK_TOP - 64, 40)),
        ["enter"]
    );
}

#[test]
fn alloca_does_not_make_an_exit_stray() {
    let mut call = main_call();
    call.layout.sp_slack = MAX_ALLOCA_BYTES;
    let mut stack = stack_of(&[call]);
    call.sp -= 100_000;
    assert_eq!(exit(&mut stack, exit_of(call)), ["exit"]);
}

#[test]
fn a_prologue_that_aligns_the_stack_does_not_make_a_tail_exit_stray() {
    let call = main_call();
    let mut stack = stack_of(&[call]);
    let mut tail_exit = tail_exit_of(call);
    tail_exit.sp += 48;
    assert_eq!(exit(&mut stack, tail_exit), ["exit"]);
}

#[test]
fn a_muted_call_stays_open_only_while_it_has_an_open_callee() {
    let main = main_call();
    let a = callee('a', main);
    let b = callee('b', a);
    let mut stack = stack_of(&[main, a, b, callee('c', b)]);
    assert_eq!(mute(&mut stack, 'c'), ["unseen"]);
    assert!(mute(&mut stack, 'a').is_empty());
    assert_eq!(exit(&mut stack, exit_of(b)), ["exit", "unseen"]);
    assert_eq!(
        stack.try_pop(exit_of(main)),
        Some(0),
        "the fast path is back"
    );
}

#[test]
fn recursion_past_the_depth_limit_unwinds_to_the_right_frames() {
    let mut calls = vec![main_call()];
    while calls.len() < MAX_FRAMES {
        calls.push(callee('r', calls[calls.len() - 1]));
    }
    let deepest = calls[MAX_FRAMES - 1];
    let too_deep = callee('r', deepest);
    let mut stack = stack_of(&calls);
    assert_eq!(enter(&mut stack, too_deep), ["enter", "unseen"]);
    assert!(stack.overflowed);
    assert_eq!(exit(&mut stack, exit_of(too_deep)), ["stray"]);
    assert_eq!(exit(&mut stack, exit_of(deepest)), ["exit"]);
}

#[test]
fn a_jump_out_of_a_recursion_past_the_depth_limit_is_still_repaired() {
    let mut calls = vec![main_call()];
    while calls.len() < MAX_FRAMES + 1000 {
        calls.push(callee('r', calls[calls.len() - 1]));
    }
    let mut stack = stack_of(&calls[..MAX_FRAMES]);
    for (past_limit, call) in calls[MAX_FRAMES..].iter().enumerate() {
        assert_eq!(stack.continues_overflow(call), past_limit > 0);
        assert_eq!(enter(&mut stack, *call), ["enter", "unseen"]);
    }
    let near_the_limit = calls[MAX_FRAMES - 3];
    assert_eq!(
        enter(&mut stack, callee('c', near_the_limit)),
        ["inferred", "inferred", "enter"]
    );
}

#[test]
fn a_leaf_that_was_never_pushed_still_adds_to_its_callers_heights() {
    let main = main_call();
    let a = callee('a', main);
    let mut stack = stack_of(&[main, a]);
    stack.note_leaf_call();
    assert_eq!(stack.try_pop(exit_of(a)), Some(1));
    assert_eq!(stack.try_pop(exit_of(main)), Some(2));
}

#[test]
fn a_call_that_has_jumped_ends_with_its_callee_and_a_chain_of_jumps_is_cut() {
    let patched = |name| call_at(name, main_call().sp - 8, 8);
    let mut stack = ShadowStack::default();
    let mut exits = 0;
    let mut count_exits = |event| exits += u32::from(event == Event::Exit);
    stack.enter(main_call(), &mut count_exits);
    for name in 'a'..'h' {
        stack.enter(patched(name), &mut count_exits);
        assert!(stack.tail_call(exit_of(patched(name))));
        assert!(
            !stack.can_push(&patched('z')),
            "the fast path would leave it open"
        );
    }
    stack.enter(patched('h'), &mut count_exits);
    assert!(!stack.tail_call(exit_of(patched('h'))));
    stack.exit(exit_of(patched('h')), &mut count_exits);
    assert_eq!((exits, stack.open_calls().count()), (8, 1));
}
