//! Turns one layer of one thread's events into calls, each with its time as recorded and without the hooks' cost.
//!
//! A call's recorded time holds the part of its own hooks that lies between its two timestamps,
//! all of the hooks of the calls under it, and whatever else the runtime did meanwhile. Those are
//! subtracted. Hooks can overlap the program's own work, so the truth lies between the two figures.

use std::ops::ControlFlow;

use taillight_recording::{
    Delay, Ending, Event, Layer, MAX_DEPTH, Nesting, State, TimeRange, Visibility,
};

use crate::dataset::catalog::{Symbol, SymbolMap};

/// A call, or as much of it as lies in the window.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub symbol: Symbol,
    pub began: u64,
    pub raw_ns: u64,
    pub raw_self_ns: u64,
    /// These two may be below zero.
    pub ns: f64,
    pub self_ns: f64,
    /// Whether its entry was seen, in the window.
    pub entered: bool,
    /// `None` if its exit was seen, in the window.
    pub ending: Option<Ending>,
    /// Whether it is not inside another call of the same function.
    pub outermost: bool,
    /// Whether nothing was muted while it ran.
    pub in_full_sight: bool,
}

impl Call {
    /// Whether it has a duration, and not just some time.
    #[inline]
    pub fn is_whole(&self) -> bool {
        self.entered && self.ending.is_none()
    }
}

/// An analysis of calls, which keeps a `Frame` of its own for each open one.
pub trait Observer {
    type Frame;

    fn enter(&mut self, symbol: Symbol, parent: Option<&Self::Frame>) -> Self::Frame;

    /// Not called for a call that ends before the window.
    fn leave(&mut self, call: &Call, frame: Self::Frame, parent: Option<&mut Self::Frame>);

    /// An open call's thread had no CPU for a while.
    fn off_cpu(&mut self, _stall: Stall, _frame: &Self::Frame) {}

    /// Events are missing in this time.
    fn gap(&mut self, _time: TimeRange) {}
}

#[derive(Clone, Copy)]
pub struct Stall {
    pub symbol: Symbol,
    /// Below zero to take some back.
    pub ns: f64,
    pub innermost: bool,
    /// As in [`Call`].
    pub outermost: bool,
}

/// What measuring did to one thread, within the window.
#[derive(Clone, Debug, Default)]
pub struct ThreadOverhead {
    pub hook_events: u64,
    pub hooks_ns: f64,
    pub setup_ns: u64,
    pub waited_ns: u64,
    pub lost_events: u64,
    pub lost_ns: u64,
    pub first_ns: Option<u64>,
    pub last_ns: u64,
    /// Whether it made calls at a time when its state was not known.
    pub cpu_unknown: bool,
    /// The calls that were open when the thread ended, innermost first.
    pub unfinished: Vec<Symbol>,
}

struct Open<F> {
    frame: F,
    symbol: Symbol,
    began: u64,
    entered: bool,
    outermost: bool,
    spent_before: f64,
    /// The count of changes of sight at entry, if sight was full then.
    visibility: Option<u32>,
    children_raw_ns: u64,
    children_ns: f64,
}

pub struct Pairing<'a, O: Observer> {
    observer: &'a mut O,
    symbols: &'a SymbolMap,
    /// How many calls of each symbol are open. All zero between threads.
    depths: &'a mut [u32],
    window: TimeRange,
    /// Entries and exits take the short way for this long from the window's start, once it has been reached.
    plain_ns: u64,
    layer: Layer,
    open: Vec<Open<O::Frame>>,
    /// All that measuring has cost the thread so far.
    spent: f64,
    event_ns: f64,
    inside_ns: f64,
    visibility: Visibility,
    sight_changes: u32,
    now: u64,
    facts: ThreadOverhead,
    /// The scheduler's state, when it began, and the count of hook events then.
    state: (State, u64, u64),
    /// The time without a CPU since the last hook event.
    recent_off_ns: u64,
}

impl<'a, O: Observer> Pairing<'a, O> {
    pub fn new(
        observer: &'a mut O,
        symbols: &'a SymbolMap,
        depths: &'a mut [u32],
        window: TimeRange,
        layer: Layer,
    ) -> Self {
        let (
            open,
            spent,
            event_ns,
            inside_ns,
            visibility,
            sight_changes,
            now,
            facts,
            state,
            recent_off_ns,
        ) = Default::default();
        Self {
            observer,
            symbols,
            depths,
            window,
            plain_ns: 0,
            layer,
            open,
            spent,
            event_ns,
            inside_ns,
            visibility,
            sight_changes,
            now,
            facts,
            state,
            recent_off_ns,
        }
    }

    /// Breaks once the window is over.
    #[inline(always)]
    pub fn event(&mut self, time: u64, event: Event) -> ControlFlow<()> {
        let is_plain = time.wrapping_sub(self.window.from) < self.plain_ns;
        match event {
            Event::Enter { function, .. } if is_plain => {
                self.now = time;
                self.count_hook();
                self.open(self.symbols.get(function), true);
            }
            Event::Exit if is_plain => {
                self.now = time;
                self.close(None);
                self.count_hook();
            }
            // Built anew, so that the short way need not store them.
            Event::Enter { function, stack } => {
                return self.other(time, Event::Enter { function, stack });
            }
            Event::Exit => return self.other(time, Event::Exit),
            _ => return self.other(time, event),
        }
        ControlFlow::Continue(())
    }

    #[inline(never)]
    fn other(&mut self, time: u64, event: Event) -> ControlFlow<()> {
        if !self.window.contains(time) || self.facts.first_ns.is_none() {
            return self.at_edge(time, event);
        }
        self.rare(time, event);
        ControlFlow::Continue(())
    }

    #[cold]
    fn at_edge(&mut self, time: u64, event: Event) -> ControlFlow<()> {
        if self.is_of_scheduler(time, event) {
            return ControlFlow::Continue(());
        }
        if time > self.window.to {
            // Open calls last until here, unless events are missing.
            if event.forgets(self.layer) {
                self.rare(self.window.to, event);
            }
            self.now = self.window.to;
            return ControlFlow::Break(());
        }
        if time >= self.window.from {
            self.facts.first_ns = Some(if self.now == 0 {
                time
            } else {
                self.window.from
            });
            self.plain_ns = if self.layer == Layer::Call {
                self.window.to - self.window.from
            } else {
                0
            };
            return self.other(time, event);
        }
        self.now = self.window.from;
        match (event, self.nesting(event)) {
            (_, Some(Nesting::Open(function, _))) => self.open(self.symbols.get(function), false),
            (_, Some(Nesting::Close(_))) => drop(self.pop()),
            _ if event.forgets(self.layer) => while self.pop().is_some() {},
            (Event::Cost(_) | Event::Visibility(_), _) => self.rare(self.now, event),
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn nesting(&self, event: Event) -> Option<Nesting> {
        event
            .nesting()
            .filter(|it| it.0 == self.layer)
            .map(|it| it.1)
    }

    #[inline(never)]
    fn rare(&mut self, time: u64, event: Event) {
        if self.is_of_scheduler(time, event) {
            return;
        }
        let nesting = self.nesting(event);
        if let Some(Nesting::Close(Some(_))) = nesting {
            self.change_state(time, self.state.0);
        }
        if event.forgets(self.layer) {
            self.close_all(Ending::Unseen);
            self.observer.gap(TimeRange {
                from: self.now.max(self.facts.first_ns.unwrap_or(time)).min(time),
                to: time,
            });
        }
        if let Event::Lost { .. } = event {
            self.facts.lost_ns += time.saturating_sub(
                self.now
                    .max(self.facts.first_ns.unwrap_or(self.window.from)),
            );
        }
        self.now = time;
        if let Some(Nesting::Close(ending)) = nesting {
            if let Some(top) = self
                .open
                .last()
                .filter(|_| ending == Some(Ending::Unfinished))
            {
                self.facts.unfinished.push(top.symbol);
            }
            self.close(ending);
        }
        if event.is_hook() {
            self.count_hook();
        }
        if let Some(Nesting::Open(function, entered)) = nesting {
            self.open(self.symbols.get(function), entered);
        }
        match event {
            Event::Lost { events } => {
                self.facts.lost_events = self.facts.lost_events.saturating_add(events)
            }
            Event::Delay { reason, ns } => {
                let ns = ns.min(time - self.window.from);
                self.spent += ns as f64;
                // A delay is subtracted whole, with any time in it that the thread had no CPU.
                let overlap = if self.state.2 == self.facts.hook_events {
                    self.recent_off_ns.min(ns)
                } else {
                    0
                };
                self.recent_off_ns -= overlap;
                self.stall(-(overlap as f64));
                let total = if reason == Delay::Wait {
                    &mut self.facts.waited_ns
                } else {
                    &mut self.facts.setup_ns
                };
                *total = total.saturating_add(ns);
            }
            Event::Cost(cost) => {
                (self.event_ns, self.inside_ns) = (
                    f64::from(cost.call_ps) / 2000.0,
                    f64::from(cost.inside_ps) / 1000.0,
                )
            }
            Event::Visibility(visibility) if self.layer == Layer::Call => {
                (self.visibility, self.sight_changes) =
                    (visibility, self.sight_changes.wrapping_add(1))
            }
            _ => {}
        }
    }

    /// Takes in an event of the track of samples, if that is one.
    fn is_of_scheduler(&mut self, time: u64, event: Event) -> bool {
        if let Event::State(state) = event {
            self.change_state(time, state);
        }
        matches!(
            event,
            Event::State(_)
                | Event::Sample { .. }
                | Event::Missed { .. }
                | Event::FaultEnd
                | Event::Woken(_)
        ) || (event == Event::SampleGap && self.layer != Layer::Uprobe)
    }

    fn change_state(&mut self, time: u64, state: State) {
        let (was, since, hook_events) =
            std::mem::replace(&mut self.state, (state, time, self.facts.hook_events));
        let (passed, was_busy) = (
            self.window.overlap(since, time),
            hook_events != self.facts.hook_events,
        );
        self.recent_off_ns *= u64::from(!was_busy);
        match was {
            State::Running(_) => {}
            State::Unknown => {
                self.facts.cpu_unknown |=
                    was_busy || (passed > 0 && self.open.first().is_some_and(|it| it.began < time))
            }
            State::Preempted | State::Blocked | State::Gone => {
                self.recent_off_ns += passed;
                self.stall(passed as f64);
            }
        }
    }

    fn stall(&mut self, ns: f64) {
        for (depth, open) in self.open.iter().enumerate().filter(|_| ns != 0.0) {
            let stall = Stall {
                symbol: open.symbol,
                ns,
                innermost: depth + 1 == self.open.len(),
                outermost: open.outermost,
            };
            self.observer.off_cpu(stall, &open.frame);
        }
    }

    #[inline(always)]
    fn count_hook(&mut self) {
        self.spent += self.event_ns;
        self.facts.hook_events += 1;
    }

    #[inline(always)]
    fn open(&mut self, symbol: Symbol, entered: bool) {
        // No recorder writes a deeper stack.
        if self.open.len() == MAX_DEPTH {
            self.close(Some(Ending::Unseen));
        }
        let depth = &mut self.depths[symbol.index()];
        let outermost = *depth == 0;
        *depth += 1;
        let frame = self
            .observer
            .enter(symbol, self.open.last().map(|parent| &parent.frame));
        let visibility = (self.visibility == Visibility::Full).then_some(self.sight_changes);
        self.open.push(Open {
            frame,
            symbol,
            began: self.now,
            entered,
            outermost,
            spent_before: self.spent,
            visibility,
            children_raw_ns: 0,
            children_ns: 0.0,
        });
    }

    #[inline(always)]
    fn pop(&mut self) -> Option<Open<O::Frame>> {
        self.open
            .pop()
            .inspect(|open| self.depths[open.symbol.index()] -= 1)
    }

    #[inline(always)]
    fn close(&mut self, ending: Option<Ending>) {
        let Some(open) = self.pop() else { return };
        let raw_ns = self.now.saturating_sub(open.began);
        let own_hooks = if ending.is_none() {
            self.inside_ns
        } else {
            0.0
        };
        let ns = raw_ns as i64 as f64 - own_hooks - (self.spent - open.spent_before);
        let call = Call {
            symbol: open.symbol,
            began: open.began,
            raw_ns,
            raw_self_ns: raw_ns.saturating_sub(open.children_raw_ns),
            ns,
            self_ns: ns - open.children_ns,
            entered: open.entered,
            ending,
            outermost: open.outermost,
            in_full_sight: open.visibility == Some(self.sight_changes),
        };
        let parent = self.open.last_mut().map(|parent| {
            parent.children_raw_ns += raw_ns;
            parent.children_ns += ns;
            &mut parent.frame
        });
        self.observer.leave(&call, open.frame, parent);
    }

    fn close_all(&mut self, ending: Ending) {
        while !self.open.is_empty() {
            self.close(Some(ending));
        }
    }

    pub fn finish(mut self) -> ThreadOverhead {
        self.change_state(self.now, State::Unknown);
        self.close_all(Ending::Unfinished);
        let hooks_ns = self.spent - self.facts.setup_ns as f64 - self.facts.waited_ns as f64;
        ThreadOverhead {
            hooks_ns: hooks_ns.max(0.0),
            last_ns: self.now,
            ..self.facts
        }
    }
}
