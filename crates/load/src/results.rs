//! The books of a load: what became of every message, and whether the target or the sender was the limit.

use serde::{Deserialize, Serialize};

use taillight_analysis::{Distribution, Timing, Trust};

/// Lateness of the sender's own counts from this much.
const LATE_NS: u64 = 20_000;

/// Why a message could not be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnsentReason {
    Connecting,
    NoStreamCredit,
    SocketFull,
    SenderBehind,
}

/// Why a message that was sent did not complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    TimedOut,
    Disconnected,
    Refused,
    Interrupted,
}

/// One thread's part of one step, or the sum of some.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LoadStats {
    pub scheduled: u64,
    pub sent: u64,
    pub bytes: u64,
    /// By [`UnsentReason`] and by [`Loss`].
    pub unsent: [u64; 4],
    pub lost: [u64; 4],
    pub duplicates: u64,
    pub reordered: u64,
    /// Replies that came after their message had timed out, or that match none.
    pub strays: u64,
    /// From when each was due: until it completed, and until it was sent although nothing stood in its way.
    pub latency: Distribution,
    pub lateness: Distribution,
    pub sending_ns: u64,
    /// The part of that in which an obstacle held messages back.
    pub blocked_ns: u64,
    pub unreachable: u64,
    /// Whether a payload was in flight twice, so that its reply fits either.
    pub is_ambiguous: bool,
    pub handshakes: Distribution,
    pub round_trips: Distribution,
    pub packets_sent: u64,
    pub packets_lost: u64,
    pub reconnects: u64,
    pub outage_ns: u64,
}

impl LoadStats {
    /// Adds what was done at the same time.
    pub fn absorb(&mut self, other: &Self) {
        macro_rules! each {
            ($combine:ident: $($field:ident)*) => { $(self.$field = self.$field.$combine(other.$field);)* };
        }
        each!(saturating_add: scheduled sent bytes duplicates reordered strays unreachable packets_sent packets_lost reconnects);
        each!(max: sending_ns blocked_ns outage_ns is_ambiguous);
        self.unsent
            .iter_mut()
            .chain(&mut self.lost)
            .zip(other.unsent.iter().chain(&other.lost))
            .for_each(|(sum, more)| *sum += more);
        self.latency.absorb(&other.latency);
        self.lateness.absorb(&other.lateness);
        self.handshakes.absorb(&other.handshakes);
        self.round_trips.absorb(&other.round_trips);
    }
}

/// A limit on a percentile of all scheduled messages, among which those that never completed are the slowest.
#[derive(Clone, Copy, Debug)]
pub struct Objective {
    pub percentile: f64,
    pub under_ns: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Row {
    /// `None` for as many as possible.
    pub offered_per_s: Option<f64>,
    pub scheduled: u64,
    pub sent: u64,
    pub unsent: u64,
    /// These are `None` where nothing answers.
    pub completed: Option<u64>,
    pub lost: Option<u64>,
    pub duplicates: Option<u64>,
    pub reordered: Option<u64>,
    /// Of messages sent.
    pub rate_per_s: f64,
    pub duration_ns: u64,
    pub bytes: u64,
    #[serde(flatten, serialize_with = "Timing::serialize_as_recorded")]
    pub timing: Timing,
    pub unsent_connecting: u64,
    pub unsent_no_stream_credit: u64,
    pub unsent_socket_full: u64,
    pub unsent_sender_behind: u64,
    pub lost_timed_out: Option<u64>,
    pub lost_disconnected: Option<u64>,
    pub lost_refused: Option<u64>,
    pub lost_interrupted: Option<u64>,
    pub lateness_p50_ns: Option<u64>,
    pub lateness_p99_ns: Option<u64>,
    pub lateness_max_ns: Option<u64>,
    pub sender_limited: bool,
    pub met_slo: Option<bool>,
    /// The rest is QUIC's.
    pub handshake_ns: Option<u64>,
    pub rtt_ns: Option<u64>,
    pub packets_sent: Option<u64>,
    pub packets_lost: Option<u64>,
    pub reconnects: Option<u64>,
    pub outage_ns: Option<u64>,
}

#[derive(Serialize)]
pub struct Outcome {
    #[serde(skip)]
    pub rows: Vec<Row>,
    /// The highest offered rate that met the objective.
    pub highest_rate_per_s: Option<f64>,
    #[serde(skip)]
    pub trust: Trust,
}

/// What the books alone do not say.
#[derive(Clone, Copy)]
pub struct Terms {
    pub is_quic: bool,
    pub is_echo: bool,
    pub objective: Option<Objective>,
}

fn row(offered_per_s: Option<f64>, stats: &LoadStats, terms: Terms) -> Row {
    let (answered, of_quic) = (
        |figure| (terms.is_quic || terms.is_echo).then_some(figure),
        |figure| terms.is_quic.then_some(figure),
    );
    let (lateness, completed) = (
        stats.lateness.spread().filter(|_| offered_per_s.is_some()),
        stats.latency.count(),
    );
    let is_met = |it: Objective| {
        let share = it.percentile / 100.0 * stats.scheduled as f64 / completed as f64;
        share <= 1.0 && stats.latency.quantile(share) < it.under_ns
    };
    let (
        [
            unsent_connecting,
            unsent_no_stream_credit,
            unsent_socket_full,
            unsent_sender_behind,
        ],
        lost,
    ) = (stats.unsent, stats.lost.iter().sum());
    let [
        lost_timed_out,
        lost_disconnected,
        lost_refused,
        lost_interrupted,
    ] = stats.lost.map(answered);
    let was_free = stats.blocked_ns < stats.sending_ns / 10;
    Row {
        offered_per_s,
        scheduled: stats.scheduled,
        sent: stats.sent,
        unsent: stats.unsent.iter().sum(),
        completed: answered(completed),
        lost: answered(lost),
        duplicates: answered(stats.duplicates),
        reordered: answered(stats.reordered),
        rate_per_s: (stats.sent as f64 * 1e12 / stats.sending_ns.max(1) as f64).round() / 1e3,
        duration_ns: stats.sending_ns,
        bytes: stats.bytes,
        timing: Timing::as_recorded(&stats.latency),
        unsent_connecting,
        unsent_no_stream_credit,
        unsent_socket_full,
        unsent_sender_behind,
        lost_timed_out,
        lost_disconnected,
        lost_refused,
        lost_interrupted,
        lateness_p50_ns: lateness.map(|it| it.p50),
        lateness_p99_ns: lateness.map(|it| it.p99),
        lateness_max_ns: lateness.map(|it| it.max),
        sender_limited: lateness.map_or(was_free && lost <= stats.sent / 100, |it| {
            was_free && (unsent_sender_behind > 0 || it.p50 > 50 * LATE_NS)
        }),
        met_slo: terms.objective.map(is_met),
        handshake_ns: stats.handshakes.spread().map(|it| it.p50),
        rtt_ns: stats.round_trips.spread().map(|it| it.p50),
        packets_sent: of_quic(stats.packets_sent),
        packets_lost: of_quic(stats.packets_lost),
        reconnects: of_quic(stats.reconnects),
        outage_ns: of_quic(stats.outage_ns),
    }
}

fn warnings(row: &Row, stats: &LoadStats, terms: Terms) -> impl Iterator<Item = String> {
    let (p50, p99) = row.timing.0.map(|it| (it.0.p50, it.0.p99)).unzip();
    let is_own_tail = row
        .lateness_p99_ns
        .zip(p99)
        .is_some_and(|(late, p99)| late > LATE_NS.max(p99 / 2));
    let is_delayed = !terms.is_echo
        && row.offered_per_s.is_some()
        && !row.sender_limited
        && row.rtt_ns.zip(p50).is_some_and(|(rtt, p50)| {
            p50 > 5 * rtt + 1_000_000 && stats.blocked_ns < stats.sending_ns / 10
        });
    let fixed = [
        (
            row.sender_limited,
            "the sender was the limit, and not the target. Add --threads, or more machines with --shard",
        ),
        (
            is_own_tail && !row.sender_limited,
            "over half of p99 is the sender's own lateness. Give it a core of its own, and --busy-poll",
        ),
        (
            is_delayed,
            "latency is far above the round trip, so the target may delay its acknowledgements. --mode echo does not wait for those",
        ),
        (
            stats.is_ambiguous && row.lost > Some(0),
            "a payload was in flight twice and some were lost, so a reply may be matched with an earlier copy. Give more distinct payloads",
        ),
        (
            stats.unreachable > 0,
            "the target's port was closed for some of the run",
        ),
        (
            stats.strays > 0,
            "some replies came after the --timeout, or match no message",
        ),
    ];
    fixed.into_iter().filter(|it| it.0).map(|it| it.1.into())
}

/// Each step comes with its offered rate.
pub fn outcome(steps: &[(Option<f64>, LoadStats)], terms: Terms) -> Outcome {
    let rows: Vec<_> = steps
        .iter()
        .map(|(rate, stats)| row(*rate, stats, terms))
        .collect();
    let mut trust = Trust {
        complete: true,
        ..Trust::default()
    };
    for (row, (_, stats)) in rows.iter().zip(steps) {
        for text in warnings(row, stats, terms) {
            if !trust.warnings.iter().any(|known| known.ends_with(&text)) {
                trust.warnings.push(
                    row.offered_per_s
                        .filter(|_| rows.len() > 1)
                        .map_or(text.clone(), |rate| {
                            format!("first at {rate:.0} a second, {text}")
                        }),
                );
            }
        }
    }
    let highest_rate_per_s = rows
        .iter()
        .filter(|row| row.met_slo == Some(true))
        .map(|row| row.offered_per_s.unwrap_or(row.rate_per_s))
        .reduce(f64::max);
    Outcome {
        rows,
        highest_rate_per_s,
        trust,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_that_never_completed_count_against_the_objective() {
        let step = |rate, lost| {
            let mut stats = LoadStats {
                scheduled: 1000 + lost,
                sent: 1000 + lost,
                lost: [lost, 0, 0, 0],
                ..LoadStats::default()
            };
            (0..1000).for_each(|_| stats.latency.add(500.0));
            (Some(rate), stats)
        };
        let terms = Terms {
            is_quic: false,
            is_echo: true,
            objective: Some(Objective {
                percentile: 99.0,
                under_ns: 1000,
            }),
        };
        assert_eq!(
            outcome(&[step(1.0, 0), step(2.0, 9), step(3.0, 11)], terms).highest_rate_per_s,
            Some(2.0)
        );
    }
}
