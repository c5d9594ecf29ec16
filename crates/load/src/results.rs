//! The results of `taillight load`: the counters that senders keep, the row that each step becomes,
//! and warnings about whether the target or the sender was the limit.

use serde::{Deserialize, Serialize};

use taillight_analysis::{Distribution, Timing, Trust};

/// The sender's lateness at p99 is worth a warning only above this.
const NOTABLE_LATENESS_NS: u64 = 20_000;
/// A median lateness above this means that the sender could not keep up.
const LIMITING_LATENESS_NS: u64 = 1_000_000;
/// A median latency above this many round trips, plus the margin, suggests delayed acknowledgements.
const DELAYED_ACK_ROUND_TRIPS: u64 = 5;
const DELAYED_ACK_MARGIN_NS: u64 = 1_000_000;

/// Why a message could not be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnsentReason {
    Connecting,
    NoStreamCredit,
    SocketFull,
    SenderBehind,
    NoRoute,
}

/// Why a message that was sent did not complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    TimedOut,
    Disconnected,
    Refused,
    Interrupted,
}

/// One thread's counters for one step, or their sum over threads and shards.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LoadStats {
    pub scheduled: u64,
    pub sent: u64,
    pub bytes: u64,
    /// Indexed by [`UnsentReason`].
    pub unsent: [u64; 5],
    /// Indexed by [`Loss`].
    pub lost: [u64; 4],
    pub duplicates: u64,
    pub reordered: u64,
    /// Replies that came after their message had timed out, or that match none.
    pub strays: u64,
    /// From each message's due time until it completed.
    pub latency: Distribution,
    /// How long each message waited to be sent while the transport was not blocked.
    pub lateness: Distribution,
    /// The duration of the step's sending.
    pub sending_ns: u64,
    /// The part of `sending_ns` in which the transport refused messages.
    pub blocked_ns: u64,
    /// These five count the errors of UDP's sockets.
    pub port_closed: u64,
    pub host_unreachable: u64,
    pub no_route: u64,
    /// A router asked for smaller datagrams.
    pub too_big: u64,
    /// This machine's queueing discipline refused a datagram.
    pub queue_full: u64,
    /// Whether a replayed payload was in flight twice, so that a reply matches either copy.
    pub is_ambiguous: bool,
    /// This field and those below are for QUIC only.
    pub handshakes: Distribution,
    pub round_trips: Distribution,
    /// The highest of the connections' minimum round-trip times. A peer acknowledges handshake packets at once,
    /// so a minimum does not include the peer's delay of acknowledgements.
    pub least_round_trip_ns: u64,
    /// Connections that the target closed as soon as they were made.
    pub rejected_connections: u64,
    pub packets_sent: u64,
    pub packets_lost: u64,
    pub reconnects: u64,
    /// The time in which some connection was down, after it had been up.
    pub outage_ns: u64,
}

impl LoadStats {
    /// Adds the counters of a thread or shard that ran at the same time.
    pub fn absorb(&mut self, other: &Self) {
        macro_rules! each {
            ($combine:ident: $($field:ident)*) => { $(self.$field = self.$field.$combine(other.$field);)* };
        }
        each!(saturating_add: scheduled sent bytes duplicates reordered strays packets_sent packets_lost reconnects);
        each!(saturating_add: port_closed host_unreachable no_route too_big queue_full rejected_connections);
        each!(max: sending_ns blocked_ns outage_ns least_round_trip_ns is_ambiguous);
        for (sum, count) in self.unsent.iter_mut().zip(other.unsent) {
            *sum += count;
        }
        for (sum, count) in self.lost.iter_mut().zip(other.lost) {
            *sum += count;
        }
        self.latency.absorb(&other.latency);
        self.lateness.absorb(&other.lateness);
        self.handshakes.absorb(&other.handshakes);
        self.round_trips.absorb(&other.round_trips);
    }

    /// Whether the transport was blocked for under a tenth of the step.
    fn was_rarely_blocked(&self) -> bool {
        self.blocked_ns < self.sending_ns / 10
    }
}

/// A latency objective (`--slo`). The percentile is of all scheduled messages, and a message that
/// never completed counts as the slowest.
#[derive(Clone, Copy, Debug)]
pub struct Objective {
    pub percentile: f64,
    pub under_ns: u64,
}

impl Objective {
    fn is_met(self, stats: &LoadStats) -> bool {
        let completed = stats.latency.count();
        let quantile = self.percentile / 100.0 * stats.scheduled as f64 / completed as f64;
        quantile <= 1.0 && stats.latency.quantile(quantile) < self.under_ns
    }
}

/// One step's results, as the table and the JSON show them.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    /// `None` for as many as possible.
    pub offered_per_s: Option<f64>,
    pub scheduled: u64,
    pub sent: u64,
    pub unsent: u64,
    /// This field, the next three and the `lost_` fields are `None` for one-way UDP, where nothing
    /// answers.
    pub completed: Option<u64>,
    pub lost: Option<u64>,
    pub duplicates: Option<u64>,
    pub reordered: Option<u64>,
    /// Messages sent a second.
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
    /// Whether the sender, and not the target, limited the rate.
    pub sender_limited: bool,
    pub met_slo: Option<bool>,
    /// This field and those below are `None` for UDP.
    pub handshake_ns: Option<u64>,
    pub rtt_ns: Option<u64>,
    pub packets_sent: Option<u64>,
    pub packets_lost: Option<u64>,
    pub reconnects: Option<u64>,
    pub outage_ns: Option<u64>,
    /// It comes last so that CSV keeps its columns in place.
    pub unsent_no_route: u64,
}

/// The results of a whole run.
#[derive(Serialize)]
pub struct Outcome {
    #[serde(skip)]
    pub rows: Vec<Row>,
    /// The highest offered rate that met the objective.
    pub highest_rate_per_s: Option<f64>,
    #[serde(skip)]
    pub trust: Trust,
}

/// The settings of the run that are needed to interpret its counters.
#[derive(Clone, Copy)]
pub struct RunSettings {
    pub is_quic: bool,
    pub is_echo: bool,
    pub objective: Option<Objective>,
}

fn row(offered_per_s: Option<f64>, stats: &LoadStats, settings: RunSettings) -> Row {
    let if_answered = |count| (settings.is_quic || settings.is_echo).then_some(count);
    let if_quic = |count| settings.is_quic.then_some(count);
    let unsent_for = |reason: UnsentReason| stats.unsent[reason as usize];
    let lost_for = |reason: Loss| if_answered(stats.lost[reason as usize]);
    let lost = stats.lost.iter().sum();
    // Without a rate, no message has a due time to be late for.
    let lateness = offered_per_s.and(stats.lateness.spread());
    let sender_was_slow = match lateness {
        Some(lateness) => {
            unsent_for(UnsentReason::SenderBehind) > 0 || lateness.p50 > LIMITING_LATENESS_NS
        }
        // At full speed, a target that loses at most 1% has kept up.
        None => lost <= stats.sent / 100,
    };
    Row {
        offered_per_s,
        scheduled: stats.scheduled,
        sent: stats.sent,
        unsent: stats.unsent.iter().sum(),
        completed: if_answered(stats.latency.count()),
        lost: if_answered(lost),
        duplicates: if_answered(stats.duplicates),
        reordered: if_answered(stats.reordered),
        rate_per_s: (stats.sent as f64 * 1e12 / stats.sending_ns.max(1) as f64).round() / 1e3,
        duration_ns: stats.sending_ns,
        bytes: stats.bytes,
        timing: Timing::as_recorded(&stats.latency),
        unsent_connecting: unsent_for(UnsentReason::Connecting),
        unsent_no_stream_credit: unsent_for(UnsentReason::NoStreamCredit),
        unsent_socket_full: unsent_for(UnsentReason::SocketFull),
        unsent_sender_behind: unsent_for(UnsentReason::SenderBehind),
        lost_timed_out: lost_for(Loss::TimedOut),
        lost_disconnected: lost_for(Loss::Disconnected),
        lost_refused: lost_for(Loss::Refused),
        lost_interrupted: lost_for(Loss::Interrupted),
        lateness_p50_ns: lateness.map(|spread| spread.p50),
        lateness_p99_ns: lateness.map(|spread| spread.p99),
        lateness_max_ns: lateness.map(|spread| spread.max),
        sender_limited: sender_was_slow && stats.was_rarely_blocked(),
        met_slo: settings.objective.map(|objective| objective.is_met(stats)),
        handshake_ns: stats.handshakes.spread().map(|spread| spread.p50),
        rtt_ns: stats.round_trips.spread().map(|spread| spread.p50),
        packets_sent: if_quic(stats.packets_sent),
        packets_lost: if_quic(stats.packets_lost),
        reconnects: if_quic(stats.reconnects),
        outage_ns: if_quic(stats.outage_ns),
        unsent_no_route: unsent_for(UnsentReason::NoRoute),
    }
}

/// The reasons to distrust one step's figures.
fn warnings(row: &Row, stats: &LoadStats, settings: RunSettings) -> Vec<&'static str> {
    let p50 = row.timing.raw().map(|spread| spread.p50);
    let p99 = row.timing.raw().map(|spread| spread.p99);
    let mut warnings = Vec::new();
    if row.sender_limited {
        warnings.push("the sender was the limit, and not the target. Add --threads, or more machines with --shard");
    } else {
        if let (Some(lateness), Some(p99)) = (row.lateness_p99_ns, p99)
            && lateness > NOTABLE_LATENESS_NS.max(p99 / 2)
        {
            warnings.push("over half of p99 is the sender's own lateness. Give it a core of its own, and --busy-poll");
        }
        if let (Some(_), Some(p50)) = (row.rtt_ns, p50)
            && p50 > DELAYED_ACK_ROUND_TRIPS * stats.least_round_trip_ns + DELAYED_ACK_MARGIN_NS
            && !settings.is_echo
            && row.offered_per_s.is_some()
            && stats.was_rarely_blocked()
        {
            warnings.push("latency is far above the shortest round trip, so it may be mostly the time for which the target delays its acknowledgements, as Firedancer does. --mode echo does not wait for those");
        }
    }
    if stats.is_ambiguous && row.lost > Some(0) {
        warnings.push("a payload was in flight twice and some were lost, so a reply may be matched with an earlier copy. Give more distinct payloads");
    }
    for (count, warning) in [
        (
            stats.port_closed,
            "the target's port was closed for some of the run",
        ),
        (
            stats.host_unreachable,
            "the target's host could not be reached for some of the run",
        ),
        (
            stats.no_route,
            "there was no route to the target for some of the run, as when this machine's link is down",
        ),
        (
            stats.too_big,
            "a router dropped messages that were larger than its MTU, and later ones were fragmented. A smaller --size avoids both",
        ),
        (
            stats.queue_full,
            "this machine's own queue for the link was full, so the link was the limit, and not the target",
        ),
        (
            stats.rejected_connections,
            "the target closed connections as soon as they were made, as Agave does past 8 a minute from one address. Each new try waited twice as long",
        ),
    ] {
        if count > 0 {
            warnings.push(warning);
        }
    }
    if stats.strays > 0 {
        warnings.push("some replies came after the --timeout, or match no message");
    }
    warnings
}

/// Makes the results from each step's offered rate and counters. A warning is given once, for the
/// first step that earns it.
pub fn outcome(steps: &[(Option<f64>, LoadStats)], settings: RunSettings) -> Outcome {
    let rows: Vec<_> = steps
        .iter()
        .map(|(rate, stats)| row(*rate, stats, settings))
        .collect();
    let mut trust = Trust {
        complete: true,
        ..Trust::default()
    };
    for (row, (_, stats)) in rows.iter().zip(steps) {
        for text in warnings(row, stats, settings) {
            if trust.warnings.iter().any(|known| known.ends_with(text)) {
                continue;
            }
            trust.warnings.push(match row.offered_per_s {
                Some(rate) if rows.len() > 1 => format!("first at {rate:.0} a second, {text}"),
                _ => text.into(),
            });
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
            for _ in 0..1000 {
                stats.latency.add(500.0);
            }
            (Some(rate), stats)
        };
        let settings = RunSettings {
            is_quic: false,
            is_echo: true,
            objective: Some(Objective {
                percentile: 99.0,
                under_ns: 1000,
            }),
        };
        assert_eq!(
            outcome(&[step(1.0, 0), step(2.0, 9), step(3.0, 11)], settings).highest_rate_per_s,
            Some(2.0)
        );
    }
}
