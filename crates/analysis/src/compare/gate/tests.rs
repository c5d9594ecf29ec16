//! Gates on hand-built sides, and seeded simulations of their error rates.

use taillight_recording::Settings;

use super::check::Outcome::{self, Failed, Inconclusive, NotJudged, Passed};
use super::{Condition, Direction, Gate, Limit, Scale};
use crate::compare::figure::Category::{self, Function, Request, Wait};
use crate::compare::figure::Metric::{self, *};
use crate::compare::figure::{FigureKey, RUN_NAME};
use crate::compare::side::{Run, Side};
use crate::compare::{ERROR_RATE, GateResult, compare, error_rate_of_look};
use crate::dataset::trust::Trust;

const THRESHOLD: f64 = 0.02;

/// A negative `size` limits a fall.
fn gate_with(name: &str, metric: Metric, size: f64, scale: Scale) -> Gate {
    let direction = if size < 0.0 {
        Direction::Fall
    } else {
        Direction::Rise
    };
    let limit = Limit {
        direction,
        size: size.abs(),
        scale,
        is_inclusive: false,
    };
    Gate {
        text: name.into(),
        name: (!name.is_empty()).then(|| name.into()),
        condition: Condition::Changed { metric, limit },
    }
}

fn gate(name: &str, metric: Metric, share: f64) -> Gate {
    gate_with(name, metric, share, Scale::Relative)
}

fn slower(name: Option<&str>) -> Gate {
    Gate {
        text: "slower".into(),
        name: name.map(String::from),
        condition: Condition::Slower { share: 0.05 },
    }
}

/// Ends the run that is being added. Sides that are built so count as having taken turns.
fn end_run(side: &mut Side) {
    side.runs.push(Run {
        began_unix_ns: side.runs() as u64,
        settings: Settings::default(),
        trust: Trust::default(),
        failure: None,
    });
}

/// A figure's true value on each side, or `None` where a side lacks it.
struct Planted {
    key: FigureKey,
    values: [Option<f64>; 2],
    hook_cost: Option<f64>,
}

fn planted(
    category: Category,
    name: &str,
    metric: Metric,
    before: impl Into<Option<f64>>,
    after: impl Into<Option<f64>>,
) -> Planted {
    Planted {
        key: FigureKey::new(category, name, metric),
        values: [before.into(), after.into()],
        hook_cost: None,
    }
}

/// Two sides whose runs are within `noise` of the true values, and whose wall time is the same.
fn noisy_sides(runs: usize, noise: f64, figures: &[Planted]) -> [Side; 2] {
    let mut random = fastrand::Rng::with_seed(4);
    let mut sides = ["old", "new"].map(|label| Side::new(label.into(), &[]));
    for (index, side) in sides.iter_mut().enumerate() {
        side.knows_waits = true;
        for _ in 0..runs {
            side.add_value(FigureKey::new(Category::Run, RUN_NAME, WallNs), 1e9, 0.0);
            for figure in figures {
                let Some(truth) = figure.values[index] else {
                    continue;
                };
                let value = truth * (1.0 + noise * (2.0 * random.f64() - 1.0));
                side.add_value(figure.key.clone(), value, 0.0);
                if let Some(cost) = figure.hook_cost {
                    side.add_raw_value(figure.key.clone(), value + cost);
                }
            }
            end_run(side);
        }
    }
    sides
}

fn sides(figures: &[Planted]) -> [Side; 2] {
    noisy_sides(10, 0.01, figures)
}

fn judge(sides: &[Side], gate: Gate) -> GateResult {
    let mut comparison = compare(sides, &[gate], THRESHOLD, ERROR_RATE);
    comparison.gates.remove(0)
}

fn outcome(sides: &[Side], gate: Gate) -> Outcome {
    judge(sides, gate).outcome
}

#[track_caller]
fn assert_not_judged(sides: &[Side], gate: Gate, reason: &str) {
    let result = judge(sides, gate);
    assert_eq!(result.outcome, NotJudged);
    assert!(
        result.reason.as_ref().unwrap().contains(reason),
        "{result:?}"
    );
}

#[test]
fn a_gate_fails_only_past_its_limit_and_in_its_direction() {
    let sides = sides(&[
        planted(Request, "get", P99Ns, 20e3, 26e3),
        planted(Request, "get", RatePerS, 1000.0, 800.0),
    ]);
    for (metric, size, scale, expected) in [
        (P99Ns, 0.1, Scale::Relative, Failed),
        (P99Ns, 0.4, Scale::Relative, Passed),
        (P99Ns, -0.1, Scale::Relative, Passed),
        (P99Ns, 5e3, Scale::Absolute, Failed),
        (P99Ns, 7e3, Scale::Absolute, Passed),
        (RatePerS, -0.1, Scale::Relative, Failed),
        (RatePerS, -0.3, Scale::Relative, Passed),
        (RatePerS, 0.1, Scale::Relative, Passed),
        (RatePerS, -150.0, Scale::Absolute, Failed),
        (RatePerS, -250.0, Scale::Absolute, Passed),
    ] {
        let gate = gate_with("get", metric, size, scale);
        assert_eq!(outcome(&sides, gate), expected, "{metric:?} {size}");
    }
}

#[test]
fn an_exact_count_at_the_limit_fails_only_an_inclusive_gate() {
    let figures = [
        planted(Function, "retry", Count, 10.0, 11.0),
        planted(Category::Counter, "drops", Count, 0.0, 0.0),
    ];
    let sides = noisy_sides(3, 0.0, &figures);
    let mut at_limit = gate_with("retry", Count, 1.0, Scale::Absolute);
    assert_eq!(outcome(&sides, at_limit.clone()), Passed);
    if let Condition::Changed { limit, .. } = &mut at_limit.condition {
        limit.is_inclusive = true;
    }
    assert_eq!(outcome(&sides, at_limit), Failed);
    assert_eq!(outcome(&sides, gate("drops", Count, 0.0)), Passed);
}

#[test]
fn noise_wider_than_the_limit_is_inconclusive_and_one_run_is_not_judged() {
    let figures = [planted(Request, "get", P99Ns, 20e3, 20e3)];
    let result = judge(&noisy_sides(3, 0.5, &figures), gate("get", P99Ns, 0.01));
    assert_eq!(result.outcome, Inconclusive);
    assert!(result.checks[0].runs_needed.unwrap() > 3);
    let one_run = noisy_sides(1, 0.0, &figures);
    assert_not_judged(&one_run, gate("get", P99Ns, 0.1), "two runs");
    assert_eq!(gate("get", P99Ns, 0.1).early_obstacle(&one_run), None);
}

#[test]
fn a_gate_with_nothing_to_judge_says_why() {
    let mut sides = sides(&[
        planted(Request, "get", P99Ns, 20e3, 20e3),
        planted(Request, "gone", P99Ns, 20e3, None),
        planted(Request, "added", P99Ns, None, 20e3),
        planted(Function, "parse", CpuNs, 1e6, 1e6),
        planted(Function, "inlined", CpuNs, 1e6, None),
        planted(Function, "hot", P99Ns, 50.0, None),
    ]);
    sides[1].muted.insert("hot".into());
    for (name, metric, reason) in [
        ("gett", P99Ns, "Near names: get"),
        ("xyz", P99Ns, "include added, get"),
        ("parse", P99Ns, "parse has no metric p99, only cpu"),
        ("gone", P99Ns, "new does not"),
        ("added", P99Ns, "old does not"),
        ("inlined", CpuNs, "new does not"),
        ("hot", P99Ns, "muted in new"),
        ("hot", Count, "muted in new"),
        ("", BlockedNs, "nothing that was measured has"),
    ] {
        let gate = gate(name, metric, 0.1);
        assert_eq!(gate.early_obstacle(&sides).is_none(), metric.is_sporadic());
        assert_not_judged(&sides, gate, reason);
    }
    // A glob is judged on the rest, and does not pass.
    assert_eq!(outcome(&sides, gate("g*", P99Ns, 0.1)), Inconclusive);
}

#[test]
fn a_new_wait_or_function_is_a_rise_from_zero() {
    let sides = sides(&[
        planted(Wait, "flush", BlockedNs, None, 5e6),
        planted(Function, "parse", CpuNs, 1e6, 1e6),
        planted(Function, "copy", CpuNs, None, 1e6),
        planted(Function, "copy", SelfNs, None, 1e6),
    ]);
    assert_eq!(outcome(&sides, gate("flush", BlockedNs, 0.1)), Failed);
    assert_eq!(outcome(&sides, gate("copy", CpuNs, 0.1)), Failed);
    // The first side traced no calls at all.
    assert_not_judged(&sides, gate("copy", SelfNs, 0.1), "old does not");
}

#[test]
fn both_ends_of_a_range_must_agree() {
    let sides = sides(&[Planted {
        hook_cost: Some(90.0),
        ..planted(Function, "tiny", P50Ns, 10.0, 20.0)
    }]);
    // The rise is 100% without the hooks' cost, and 10% with it.
    let outcomes = [0.05, 0.5, 1.5].map(|share| outcome(&sides, gate("tiny", P50Ns, share)));
    assert_eq!(outcomes, [Failed, Inconclusive, Passed]);
}

#[test]
fn without_a_name_a_gate_is_on_the_whole_run_or_on_requests() {
    let sides = sides(&[
        planted(Category::Run, RUN_NAME, CpuNs, 1e9, 1e9),
        planted(Function, "run", CpuNs, 1e6, 2e6),
        planted(Function, "run", P99Ns, 1e3, 2e3),
        planted(Request, "get", P99Ns, 20e3, 20e3),
    ]);
    for (name, metric, expected) in [
        ("", CpuNs, Passed),
        ("run", CpuNs, Passed),
        ("*", CpuNs, Failed),
        ("*", WallNs, Passed),
        ("", P99Ns, Passed),
        ("run", P99Ns, Failed),
    ] {
        assert_eq!(outcome(&sides, gate(name, metric, 0.1)), expected, "{name}");
    }
}

#[test]
fn slower_judges_the_wall_time_or_the_main_figures_of_a_name() {
    let mut sides = sides(&[
        planted(Request, "get", P50Ns, 20e3, 20e3),
        planted(Request, "get", P99Ns, 30e3, 60e3),
        planted(Request, "put", RatePerS, 1000.0, 500.0),
        planted(Function, "traced", MeanNs, 1e3, 1e3),
        planted(Function, "traced", TotalCpuNs, 1e6, 2e6),
        planted(Function, "hot", TotalCpuNs, 1e6, 2e6),
    ]);
    sides[0].muted.insert("hot".into());
    let names = [None, Some("get"), Some("put"), Some("traced"), Some("hot")];
    assert_eq!(
        names.map(|name| outcome(&sides, slower(name))),
        [Passed, Failed, Failed, Passed, Failed]
    );
}

#[test]
fn the_gates_and_not_the_wall_time_settle_a_comparison() {
    let figures = [
        planted(Request, "steady", P99Ns, 20e3, 20e3),
        planted(Request, "worse", P99Ns, 20e3, 200e3),
    ];
    let sides = noisy_sides(7, 0.2, &figures);
    let is_settled = |gates: &[Gate]| compare(&sides, gates, THRESHOLD, ERROR_RATE).is_settled();
    let undecided = gate("steady", P99Ns, 0.001);
    let passed = gate("steady", P99Ns, 2.0);
    assert!(is_settled(&[]));
    assert!(!is_settled(&[undecided.clone(), passed.clone()]));
    assert!(is_settled(&[passed]));
    assert!(is_settled(&[undecided, gate("worse", P99Ns, 0.1)]));
}

/// Runs rounds as `taillight compare` does, on requests whose p99 varies by tens of percent and is
/// sometimes many times too high. Only the first request changes, by `ratio`.
fn simulation_fails(
    random: &mut fastrand::Rng,
    gates: &[Gate],
    requests: usize,
    ratio: f64,
) -> bool {
    const MAX_ROUNDS: usize = 40;
    let mut sides = ["old", "new"].map(|label| Side::new(label.into(), gates));
    for round in 1..=MAX_ROUNDS {
        for (side, ratio) in sides.iter_mut().zip([1.0, ratio]) {
            for request in 0..requests {
                let truth = if request == 0 { 20e3 * ratio } else { 20e3 };
                let noise = -0.2 * (random.f64() * random.f64()).ln();
                let stall = if random.f64() < 0.05 {
                    2.0 / random.f64().powf(0.7)
                } else {
                    0.0
                };
                let key = FigureKey::new(Request, &format!("r{request}"), P99Ns);
                side.add_value(key, truth * (1.0 + noise + stall), 0.0);
            }
            end_run(side);
        }
        let final_look = (round == MAX_ROUNDS).then_some(ERROR_RATE / 2.0);
        if let Some(error_rate) = error_rate_of_look(round).or(final_look) {
            let comparison = compare(&sides, gates, THRESHOLD, error_rate);
            if comparison.is_settled() || round == MAX_ROUNDS {
                return comparison.gates.iter().any(|gate| gate.outcome == Failed);
            }
        }
    }
    unreachable!("the last round has a look")
}

fn failures_in_a_hundred(gates: &[Gate], requests: usize, ratio: f64) -> f64 {
    const TRIALS: usize = 300;
    let mut random = fastrand::Rng::with_seed(5);
    let failures = (0..TRIALS).filter(|_| simulation_fails(&mut random, gates, requests, ratio));
    100.0 * failures.count() as f64 / TRIALS as f64
}

#[test]
fn a_rise_of_half_in_p99_fails_a_gate_of_a_tenth_9_times_in_10() {
    let failures = failures_in_a_hundred(&[gate("r0", P99Ns, 0.1)], 1, 1.5);
    assert!(failures >= 90.0, "{failures}");
}

#[test]
fn no_change_fails_at_most_5_times_in_a_hundred_over_all_gates_and_looks() {
    let failures = failures_in_a_hundred(&[gate("r0", P99Ns, 0.1)], 1, 1.0);
    assert!(failures <= 5.0, "{failures}");
    // With limits near 0, only the intervals keep these gates from failing.
    let gates: Vec<_> = (0..8)
        .flat_map(|request| [1e-6, -1e-6].map(|share| gate(&format!("r{request}"), P99Ns, share)))
        .collect();
    let failures = failures_in_a_hundred(&gates, 8, 1.0);
    assert!(failures <= 5.0, "{failures}");
}
