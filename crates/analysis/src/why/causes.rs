//! Sets a tab against the typical ones, and names its causes.
//!
//! Time is put down to the outermost function on its path that is unusual: one that a typical
//! instance calls less often or never, or that ordinary samples seldom have. Failing that it goes
//! to the innermost call, span or stage, or with none to the function that the samples were in.

use rustc_hash::FxHashMap;

use super::sweep::Context;
use super::tab::{Amount, Charge, Spot, Tab};
use super::{Cause, Kind};
use crate::{Dataset, Symbol, syscalls};

/// The most that taking one sample is thought to cost a thread.
const INTERRUPT_NS: f64 = 40e3;
/// From this excess, code that no sample was in gets a caveat.
const DOUBTFUL_NS: f64 = 10e3;

/// A charge without its path.
type Key<'a> = (Charge<'a>, Option<Symbol>);

struct Placed<'a> {
    key: Key<'a>,
    is_unusual: bool,
    /// The innermost first.
    chain: Vec<Symbol>,
    /// The library or kernel function under those.
    inside: Option<Symbol>,
}

pub struct Judge<'a> {
    dataset: &'a Dataset,
    context: &'a Context,
    /// Means over the typical instances: time put down to a key, time anywhere under it, and calls.
    own: FxHashMap<Key<'a>, f64>,
    under: FxHashMap<Key<'a>, f64>,
    calls: Option<FxHashMap<Symbol, f64>>,
}

fn split(charge: Charge) -> (Charge, Option<Spot>) {
    let nowhere = Spot::default();
    match charge {
        Charge::Code(spot) => (Charge::Code(nowhere), Some(spot)),
        Charge::Bare(spot) => (Charge::Bare(nowhere), Some(spot)),
        Charge::Faults(spot) => (Charge::Faults(nowhere), Some(spot)),
        Charge::Unsampled(spot, why) => (Charge::Unsampled(nowhere, why), Some(spot)),
        Charge::Blocked(spot, call, _) => (Charge::Blocked(nowhere, call, None), Some(spot)),
        other => (other, None),
    }
}

impl<'a> Judge<'a> {
    pub fn new(dataset: &'a Dataset, context: &'a Context, typical: &[Tab<'a>]) -> Self {
        let mut this = Self {
            dataset,
            context,
            own: FxHashMap::default(),
            under: FxHashMap::default(),
            calls: None,
        };
        let (mut calls, count) = (FxHashMap::default(), typical.len() as f64);
        for tab in typical {
            tab.calls.iter().for_each(|(&symbol, &made)| {
                *calls.entry(symbol).or_default() += made as f64 / count
            });
            for (&charge, amount) in &tab.charges {
                let (key, (plain, spot)) = (this.place(charge, None).key, split(charge));
                *this.own.entry(key).or_default() += amount.ns / count;
                let mut symbols: Vec<_> = context
                    .paths
                    .nodes(spot.unwrap_or_default().path)
                    .map(|it| it.symbol)
                    .collect();
                symbols.sort_unstable();
                symbols.dedup();
                symbols.into_iter().for_each(|it| {
                    *this.under.entry((plain, Some(it))).or_default() += amount.ns / count
                });
            }
        }
        Self {
            calls: (!typical.is_empty()).then_some(calls),
            ..this
        }
    }

    fn usual_calls(&self, symbol: Symbol) -> f64 {
        self.calls
            .as_ref()
            .and_then(|calls| calls.get(&symbol))
            .copied()
            .unwrap_or(0.0)
    }

    /// Nothing is unusual without a `tab`.
    fn place(&self, charge: Charge<'a>, tab: Option<&Tab>) -> Placed<'a> {
        let (plain, spot) = split(charge);
        let spot = spot.unwrap_or_default();
        let all: Vec<_> = self.context.paths.nodes(spot.path).collect();
        let is_plumbing = |symbol| {
            let entry = self.dataset.catalog.entry(symbol);
            entry.kernel || entry.is_in_c_library() || symbol == Symbol::UNKNOWN
        };
        let first = all
            .iter()
            .position(|node| !(node.is_sampled && is_plumbing(node.symbol)))
            .unwrap_or(0);
        let inside = first
            .checked_sub(1)
            .map(|at| all[at].symbol)
            .filter(|&it| it != Symbol::UNKNOWN);
        let nodes = &all[first..];
        let unusual = nodes
            .iter()
            .rposition(|node| match tab.filter(|_| self.calls.is_some()) {
                None => false,
                Some(_) if node.is_sampled => {
                    !is_plumbing(node.symbol) && self.context.ordinary.is_rare(node.symbol)
                }
                Some(tab) => tab.calls.get(&node.symbol).is_some_and(|&made| {
                    !self.context.muted.contains(&node.symbol)
                        && made as f64 > 1.5 * self.usual_calls(node.symbol) + 0.25
                }),
            });
        let owner = nodes
            .iter()
            .position(|node| !node.is_sampled)
            .filter(|_| spot.is_own);
        // With nothing to say which frame matters, the caller is named too.
        let caller =
            Some(1).filter(|_| unusual.or(owner).is_none() && !self.context.ordinary.is_known());
        let mut depths: Vec<_> = [Some(0), unusual, owner, caller]
            .into_iter()
            .flatten()
            .collect();
        depths.sort_unstable();
        let mut chain: Vec<_> = depths
            .into_iter()
            .filter_map(|depth| Some(nodes.get(depth)?.symbol))
            .collect();
        // A span is often named after its function.
        chain.dedup_by_key(|symbol| self.dataset.catalog.name(*symbol));
        let anchor = nodes
            .get(unusual.or(owner).unwrap_or(0))
            .map(|node| node.symbol);
        Placed {
            key: (plain, anchor),
            is_unusual: unusual.is_some(),
            chain,
            inside,
        }
    }

    /// Their times add up to the instance's.
    pub fn causes(&self, tab: &Tab<'a>) -> Vec<Cause> {
        // Each with its heaviest part.
        let mut groups: FxHashMap<Key, (Amount, f64, Charge, Placed)> = FxHashMap::default();
        for (&charge, &amount) in &tab.charges {
            let placed = self.place(charge, Some(tab));
            let key = placed.key;
            let group = match groups.remove(&key) {
                Some(group) if group.1 >= amount.ns => group,
                lighter => (
                    lighter.map(|it| it.0).unwrap_or_default(),
                    amount.ns,
                    charge,
                    placed,
                ),
            };
            groups.entry(key).or_insert(group).0 += amount;
        }
        let (mut causes, mut interrupted_ns) = (Vec::new(), 0.0);
        for (mut amount, _, charge, placed) in groups.into_values() {
            let usual = if placed.is_unusual {
                &self.under
            } else {
                &self.own
            };
            let usual_ns = usual.get(&placed.key).copied().unwrap_or(0.0);
            let interrupted =
                (amount.ns - usual_ns).clamp(0.0, amount.interrupts as f64 * INTERRUPT_NS);
            (amount.ns, interrupted_ns) = (amount.ns - interrupted, interrupted_ns + interrupted);
            let mut cause = self.cause(tab, charge, &placed, amount, usual_ns);
            if let Some(thread) = tab.server.filter(|_| !matches!(charge, Charge::Queued(_))) {
                let recording = &self.dataset.recordings[tab.recording];
                let on = format!(
                    "on the server's {}",
                    recording.thread_name(&recording.source.definitions.threads[&thread])
                );
                cause.detail = Some(
                    cause
                        .detail
                        .map_or(on.clone(), |detail| format!("{detail}, {on}")),
                );
            }
            if matches!(charge, Charge::Bare(_)) && cause.excess_ns > 0 {
                let beyond = Cause::plain(
                    Kind::Unexplained,
                    cause.place.clone(),
                    cause.excess_ns as u64,
                    cause.excess_ns,
                );
                (cause.ns, cause.excess_ns) = (cause.ns - beyond.ns, 0);
                causes.push(Cause {
                    detail: Some("on a CPU, with no call, span or sample to say where".into()),
                    ..beyond
                });
            }
            causes.push(cause);
        }
        causes.push(Cause::plain(
            Kind::Recorder,
            "taking a sample".into(),
            interrupted_ns as u64,
            interrupted_ns as i64,
        ));
        // What rounding left over.
        let sum: u64 = causes.iter().map(|cause| cause.ns).sum();
        causes
            .iter_mut()
            .max_by_key(|cause| cause.ns)
            .into_iter()
            .for_each(|it| it.ns = (it.ns + tab.ns).saturating_sub(sum));
        causes
    }

    fn cause(
        &self,
        tab: &Tab,
        charge: Charge,
        placed: &Placed,
        amount: Amount,
        usual_ns: f64,
    ) -> Cause {
        let name = |symbol: Symbol| self.dataset.catalog.name(symbol).to_owned();
        let chain = placed
            .chain
            .iter()
            .copied()
            .map(name)
            .collect::<Vec<_>>()
            .join(" < ");
        let place = if chain.is_empty() {
            "an unknown place".into()
        } else {
            chain
        };
        let (ns, count) = (amount.ns as u64, Some(amount.count));
        let plain = |kind, place| Cause::plain(kind, place, ns, ns as i64 - usual_ns as i64);
        let inside = placed.inside.map(|symbol| format!("in {}", name(symbol)));
        match charge {
            Charge::Code(_) => {
                let made = placed
                    .key
                    .1
                    .and_then(|anchor| Some((anchor, *tab.calls.get(&anchor)?)));
                let often = made.filter(|_| placed.is_unusual).map(|(anchor, made)| {
                    match self.usual_calls(anchor) {
                        0.0 => format!("{} is not usually called", name(anchor)),
                        usual => {
                            format!(
                                "{} ran {made} times, not the usual {}",
                                name(anchor),
                                (usual * 10.0).round() / 10.0
                            )
                        }
                    }
                });
                let is_doubtful = amount.samples == 0 && amount.ns - usual_ns > DOUBTFUL_NS;
                let doubt = is_doubtful
                    .then(|| "too brief to be sampled, so an interrupt would look the same".into());
                Cause {
                    count: made.map(|it| it.1),
                    detail: often.or(inside).or(doubt),
                    ..plain(Kind::Code, place)
                }
            }
            Charge::Bare(_) => plain(Kind::Code, place),
            Charge::Unsampled(_, why) => Cause {
                detail: Some(why.into()),
                ..plain(Kind::Unexplained, place)
            },
            Charge::Faults(_) => Cause {
                count,
                detail: inside,
                ..plain(Kind::PageFaults, place)
            },
            Charge::Blocked(_, call, waker) => {
                let detail = call.map(|call| {
                    if call == syscalls::STOPPED {
                        call.into()
                    } else {
                        format!("in {call}")
                    }
                });
                Cause {
                    count,
                    by: waker.map(name),
                    detail,
                    ..plain(Kind::Blocked, place)
                }
            }
            Charge::Preempted(Ok(thread)) => {
                let recording = &self.dataset.recordings[tab.recording];
                let by = recording
                    .thread_name(&recording.source.definitions.threads[&thread])
                    .to_string();
                Cause {
                    count,
                    by: Some(by.clone()),
                    ..plain(Kind::Preempted, by)
                }
            }
            Charge::Preempted(Err(true)) => Cause {
                count,
                ..plain(Kind::Preempted, "waking up".into())
            },
            Charge::Preempted(Err(false)) => Cause {
                count,
                ..plain(Kind::Preempted, "an unrecorded thread".into())
            },
            Charge::Queued(stage) => {
                let wait = tab.waits.get(&stage);
                let by = wait
                    .and_then(|leg| leg.behind)
                    .map(|request| format!("{} {}", name(request.name), request.id));
                Cause {
                    count: wait.map(|leg| leg.ahead.into()),
                    by,
                    ..plain(Kind::Queued, name(stage))
                }
            }
            Charge::Recorder(what) => plain(Kind::Recorder, what.into()),
        }
    }
}
