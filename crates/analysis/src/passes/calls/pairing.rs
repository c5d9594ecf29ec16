//! Pairs the entries and exits of one layer of one thread into calls, and feeds them to a pass.
//!
//! A call's recorded time holds the part of its own hooks that lies between its two timestamps, all
//! of the hooks of the calls under it, whatever else the runtime did meanwhile, and the recorder's
//! stops. Those costs are subtracted.
//! Hooks can overlap the program's own work, so the truth lies between the two figures.
//!
//! A *layer* is a thread's calls, its spans or its uprobed calls. A long thread's events are cut into
//! consecutive *parts*, which are paired on different cores.

use std::ops::ControlFlow;

use taillight_recording::{
    Delay, Ending, Event, Layer, Nesting, OpenCalls, Part, PartStart, State, TimeRange,
    ValueReader, Visibility,
};

use super::overhead::ThreadOverhead;
use super::pass::{CallPass, OffCpu, ThreadLayer};
use super::piece::{CrossingCalls, Piece, SuspendedCall};
use crate::dataset::catalog::{Symbol, SymbolMap};
use crate::dataset::stops::Stops;

/// What pairing one part of a thread gives, besides the calls that its pass got.
pub struct PairedPart<S> {
    pub overhead: ThreadOverhead,
    pub crossing: CrossingCalls<S>,
}

/// Feeds `pass` the calls in `part`, which is a part of `layer`'s thread.
///
/// `depths` is scratch space with a zero for each symbol, and is left so.
pub fn pair<P: CallPass>(
    pass: &mut P,
    depths: &mut [u32],
    layer: &ThreadLayer,
    part: &Part,
) -> PairedPart<P::Suspended> {
    pass.begin_layer(layer);
    let mut pairing = Pairing::new(pass, depths, layer);
    let mut reader = layer.recording.source.open_part(part);
    if let Some(start) = reader.start.take() {
        pairing.start_at_cut(start);
    }
    reader.read(
        #[inline(always)]
        |_, time, event| pairing.event(time, event),
    );
    if part.is_last() {
        pairing.end_thread();
    } else {
        pairing.end_at_cut();
    }
    pairing.finish()
}

/// An open call, with the pass's frame for it.
struct OpenCall<F> {
    frame: F,
    symbol: Symbol,
    began: u64,
    entered: bool,
    outermost: bool,
    /// [`Pairing::spent_ns`] when the call began.
    spent_before_ns: f64,
    /// [`Pairing::visibility_epoch`] when the call began.
    visibility_epoch: u32,
    callees_raw_ns: u64,
    callees_ns: f64,
}

/// What the scheduler is doing with the thread.
#[derive(Default)]
struct Scheduling {
    state: State,
    since_ns: u64,
    /// The count of hook events when the state began.
    hook_events_before: u64,
    /// The time without a CPU since the last hook event.
    recent_off_cpu_ns: u64,
}

struct Pairing<'a, P: CallPass> {
    pass: &'a mut P,
    symbols: &'a SymbolMap,
    layer: Layer,
    range: TimeRange,
    /// Entries and exits take the fast path for this long from the range's start. It is 0 until the
    /// range has been reached, and for layers other than calls. It ends at the next stop.
    fast_ns: u64,
    stops: Stops<'a>,
    /// The part of `spent_ns` that is stops.
    stopped_ns: f64,
    /// The time of the last event that was not the scheduler's.
    now: u64,
    open: OpenCalls<OpenCall<P::Frame>>,
    /// How many calls of each symbol are open.
    depths: &'a mut [u32],
    /// How many of the outermost open calls began before this part.
    carried: usize,
    crossing: CrossingCalls<P::Suspended>,
    /// All that measuring has cost the thread in this part so far.
    spent_ns: f64,
    /// The cost of one hook.
    hook_ns: f64,
    /// The part of a call's two hooks that lies between its timestamps.
    inside_ns: f64,
    /// Rises at each change of which calls are recorded. It is even while all are.
    visibility_epoch: u32,
    values: ValueReader,
    scheduling: Scheduling,
    overhead: ThreadOverhead,
}

impl<'a, P: CallPass> Pairing<'a, P> {
    fn new(pass: &'a mut P, depths: &'a mut [u32], layer: &ThreadLayer<'a>) -> Self {
        Self {
            pass,
            symbols: &layer.recording.symbols,
            layer: layer.layer,
            range: layer.range,
            fast_ns: 0,
            stops: layer.recording.stops(layer.thread.process),
            stopped_ns: 0.0,
            now: 0,
            open: OpenCalls::default(),
            depths,
            carried: 0,
            crossing: CrossingCalls::default(),
            spent_ns: 0.0,
            hook_ns: 0.0,
            inside_ns: 0.0,
            visibility_epoch: 0,
            values: ValueReader::default(),
            scheduling: Scheduling::default(),
            overhead: ThreadOverhead::default(),
        }
    }

    /// Takes over the state in which the previous part left the thread.
    fn start_at_cut(&mut self, start: PartStart) {
        self.now = start.time_ns;
        self.reach_range(start.time_ns);
        self.scheduling.state = start.state;
        self.scheduling.since_ns = start.state_since_ns;
        for event in start.restated {
            self.follow_settings(event);
            if let Some(Nesting::Open(opening)) = self.nesting(event) {
                self.open(self.symbols.get(opening.function), false);
            }
        }
        self.carried = self.open.calls().len();
        self.crossing.open_at_start = self
            .open
            .calls()
            .iter()
            .map(|call| self.piece(call, 0.0))
            .collect();
    }

    /// Takes the thread's next event. Breaks once the time range is over.
    #[inline(always)]
    fn event(&mut self, time: u64, event: Event) -> ControlFlow<()> {
        let is_fast = time.wrapping_sub(self.range.from) < self.fast_ns;
        match event {
            Event::Enter { function, .. } if is_fast => {
                self.now = time;
                self.count_hook();
                self.open(self.symbols.get(function), true);
            }
            Event::Exit if is_fast => {
                self.now = time;
                self.close(None);
                self.count_hook();
            }
            // These two are built anew, so that the fast path need not store `event` in memory.
            Event::Enter { function, stack } => {
                return self.slow_event(time, Event::Enter { function, stack });
            }
            Event::Exit => return self.slow_event(time, Event::Exit),
            _ => return self.slow_event(time, event),
        }
        ControlFlow::Continue(())
    }

    #[inline(never)]
    fn slow_event(&mut self, time: u64, event: Event) -> ControlFlow<()> {
        if let Event::State(state) = event {
            self.change_state(time, state);
        }
        if self.is_unrelated(event) {
            return ControlFlow::Continue(());
        }
        if time < self.range.from {
            self.event_before_range(event);
        } else if time <= self.range.to {
            if self.overhead.first_ns.is_none() {
                let has_earlier_events = self.now > 0;
                self.reach_range(if has_earlier_events {
                    self.range.from
                } else {
                    time
                });
            }
            self.event_in_range(time, event);
        } else {
            // Open calls last until the range's end, unless events are missing before this one.
            if event.forgets(self.layer) {
                self.event_in_range(self.range.to, event);
            }
            self.advance(self.range.to);
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    }

    /// Whether the event says nothing of this layer's calls, nor of how long the thread was traced.
    fn is_unrelated(&self, event: Event) -> bool {
        match event {
            Event::State(_)
            | Event::Sample { .. }
            | Event::Missed { .. }
            | Event::FaultEnd
            | Event::Woken(_)
            | Event::Unknown => true,
            Event::SampleGap => self.layer != Layer::Uprobe,
            _ => false,
        }
    }

    /// What the event does to this layer's stack.
    fn nesting(&self, event: Event) -> Option<Nesting> {
        event
            .nesting()
            .filter(|nesting| nesting.layer() == self.layer)
    }

    /// The thread is in the time range from `first_ns` on.
    fn reach_range(&mut self, first_ns: u64) {
        self.overhead.first_ns = Some(first_ns);
        self.allow_fast_path_from(first_ns);
    }

    fn allow_fast_path_from(&mut self, time: u64) {
        if self.layer == Layer::Call {
            let next_stop = self.stops.after(time).first();
            let until = next_stop.map_or(self.range.to, |stop| self.range.clamp(stop.from));
            self.fast_ns = until.saturating_sub(self.range.from);
        }
    }

    /// Moves on to `time`, which is in the time range, past any stops.
    fn advance(&mut self, time: u64) {
        if !self.open.calls().is_empty() {
            self.spend_on_stops(self.stops.overlap(self.now, time) as f64);
        }
        self.now = time;
        self.allow_fast_path_from(time);
    }

    fn spend_on_stops(&mut self, ns: f64) {
        self.spent_ns += ns;
        self.stopped_ns += ns;
    }

    /// Only follows what is open. A call that is still open at the range's start counts from there.
    fn event_before_range(&mut self, event: Event) {
        self.now = self.range.from;
        self.follow_settings(event);
        match self.nesting(event) {
            Some(Nesting::Open(opening)) => self.open(self.symbols.get(opening.function), false),
            Some(Nesting::Close { .. }) => {
                if let Some(call) = self.open.close() {
                    self.depths[call.symbol.index()] -= 1;
                }
            }
            None if event.forgets(self.layer) => {
                while let Some(call) = self.open.close_tracked() {
                    self.depths[call.symbol.index()] -= 1;
                }
            }
            None => {}
        }
    }

    fn event_in_range(&mut self, time: u64, event: Event) {
        if event.forgets(self.layer) {
            self.lose_events(time, event);
        }
        self.advance(time);
        let nesting = self.nesting(event);
        // A hook's cost falls outside its own call: an exit is closed before it, an entry opened after.
        if let Some(Nesting::Close { ending, .. }) = nesting {
            if ending.is_some() {
                // The call may end while its thread is off the CPU, so that time is charged first.
                self.change_state(time, self.scheduling.state);
            }
            if ending == Some(Ending::Unfinished) {
                self.overhead
                    .unfinished
                    .extend(self.open.calls().last().map(|call| call.symbol));
            }
            self.close(ending);
        }
        if event.is_hook() {
            self.count_hook();
        }
        if let Some(Nesting::Open(opening)) = nesting {
            self.open(self.symbols.get(opening.function), opening.entered);
        }
        match event {
            Event::Delay { reason, ns } => self.delay(reason, ns.min(time - self.range.from)),
            Event::TextPiece(_) | Event::CallValue { .. } if self.layer == Layer::Call => {
                if let Some((name, value)) = self.values.follow(event)
                    && let Some(call) = self.open.innermost_mut()
                {
                    self.pass
                        .value(self.symbols.get(name), value, &mut call.frame);
                }
            }
            Event::Lost { events } => {
                self.overhead.lost_events = self.overhead.lost_events.saturating_add(events)
            }
            _ => self.follow_settings(event),
        }
    }

    /// Ends the open calls where they were last seen, because `event` says that events are missing.
    fn lose_events(&mut self, time: u64, event: Event) {
        self.close_all(Ending::Unseen);
        let first_ns = self.overhead.first_ns;
        let from = self.now.max(first_ns.unwrap_or(time)).min(time);
        self.pass.gap(TimeRange { from, to: time });
        if let Event::Lost { .. } = event {
            let from = self.now.max(first_ns.unwrap_or(self.range.from));
            self.overhead.lost_ns += time.saturating_sub(from);
        }
    }

    /// Follows the events that change the hooks' cost, or which calls are visible.
    fn follow_settings(&mut self, event: Event) {
        match event {
            Event::Cost(cost) => {
                self.hook_ns = f64::from(cost.call_ps) / 2000.0;
                self.inside_ns = f64::from(cost.inside_ps) / 1000.0;
            }
            Event::Visibility(visibility) if self.layer == Layer::Call => {
                let next_even = (self.visibility_epoch | 1).wrapping_add(1);
                self.visibility_epoch = next_even + u32::from(visibility != Visibility::Full);
            }
            _ => {}
        }
    }

    /// Taillight held the thread for the last `ns`.
    fn delay(&mut self, reason: Delay, ns: u64) {
        self.spent_ns += ns as f64;
        // A stop within the delay has been subtracted already.
        self.spend_on_stops(-(self.stops.overlap(self.now - ns, self.now) as f64));
        let total = if reason == Delay::Wait {
            &mut self.overhead.waited_ns
        } else {
            &mut self.overhead.setup_ns
        };
        *total = total.saturating_add(ns);
        // The delay is subtracted whole, so time off the CPU within it must not be subtracted again.
        if !self.has_run_hooks_in_state() {
            let overlap_ns = self.scheduling.recent_off_cpu_ns.min(ns);
            self.scheduling.recent_off_cpu_ns -= overlap_ns;
            self.charge_off_cpu(-(overlap_ns as f64));
        }
    }

    fn has_run_hooks_in_state(&self) -> bool {
        self.scheduling.hook_events_before != self.overhead.hook_events
    }

    /// Accounts for the scheduler's state that ends at `time`, and starts `next`.
    fn change_state(&mut self, time: u64, next: State) {
        let from = self.range.clamp(self.scheduling.since_ns);
        let to = self.range.clamp(time);
        let passed_ns = to.saturating_sub(from) - self.stops.overlap(from, to);
        let has_run_hooks = self.has_run_hooks_in_state();
        if has_run_hooks {
            self.scheduling.recent_off_cpu_ns = 0;
        }
        match self.scheduling.state {
            State::Running(_) => {}
            State::Unknown => {
                let was_in_call = self
                    .open
                    .calls()
                    .first()
                    .is_some_and(|call| call.began < time);
                self.overhead.cpu_unknown |= has_run_hooks || (passed_ns > 0 && was_in_call);
            }
            State::Preempted | State::Blocked | State::Gone => {
                self.scheduling.recent_off_cpu_ns += passed_ns;
                self.charge_off_cpu(passed_ns as f64);
            }
        }
        self.scheduling.state = next;
        self.scheduling.since_ns = time;
        self.scheduling.hook_events_before = self.overhead.hook_events;
    }

    fn charge_off_cpu(&mut self, ns: f64) {
        if ns == 0.0 {
            return;
        }
        let calls = self.open.calls();
        for (depth, call) in calls.iter().enumerate() {
            let time = OffCpu {
                symbol: call.symbol,
                ns,
                innermost: depth + 1 == calls.len(),
                outermost: call.outermost,
            };
            self.pass.off_cpu(time, &call.frame);
        }
    }

    #[inline(always)]
    fn count_hook(&mut self) {
        self.spent_ns += self.hook_ns;
        self.overhead.hook_events += 1;
    }

    #[inline(always)]
    fn open(&mut self, symbol: Symbol, entered: bool) {
        self.open.open(
            #[inline(always)]
            |parent| {
                let depth = &mut self.depths[symbol.index()];
                *depth += 1;
                OpenCall {
                    frame: self.pass.enter(symbol, parent.map(|parent| &parent.frame)),
                    symbol,
                    began: self.now,
                    entered,
                    outermost: *depth == 1,
                    spent_before_ns: self.spent_ns,
                    visibility_epoch: self.visibility_epoch,
                    callees_raw_ns: 0,
                    callees_ns: 0.0,
                }
            },
        );
    }

    /// The call from its start until now. `own_hooks_ns` is the cost of its own hooks in that time.
    #[inline(always)]
    fn piece(&self, call: &OpenCall<P::Frame>, own_hooks_ns: f64) -> Piece {
        Piece {
            symbol: call.symbol,
            began: call.began,
            until: self.now,
            overhead_ns: own_hooks_ns + (self.spent_ns - call.spent_before_ns),
            callees_raw_ns: call.callees_raw_ns,
            callees_ns: call.callees_ns,
            entered: call.entered,
            outermost: call.outermost,
            fully_visible: call.visibility_epoch == self.visibility_epoch
                && self.visibility_epoch.is_multiple_of(2),
        }
    }

    #[inline(always)]
    fn close(&mut self, ending: Option<Ending>) {
        if let Some(open) = self.open.close() {
            self.end_call(open, ending);
        }
    }

    fn close_all(&mut self, ending: Ending) {
        while let Some(open) = self.open.close_tracked() {
            self.end_call(open, Some(ending));
        }
    }

    /// `open` has just left the stack.
    #[inline(always)]
    fn end_call(&mut self, open: OpenCall<P::Frame>, ending: Option<Ending>) {
        self.depths[open.symbol.index()] -= 1;
        let own_hooks_ns = if ending.is_none() {
            self.inside_ns
        } else {
            0.0
        };
        if self.open.calls().len() < self.carried {
            // The piece is built in each branch, so that the common one keeps it in registers.
            return self.end_carried_call(self.piece(&open, own_hooks_ns), open.frame, ending);
        }
        let call = self.piece(&open, own_hooks_ns).finish(ending);
        let parent = self.open.calls_mut().last_mut().map(|parent| {
            parent.callees_raw_ns += call.raw_ns;
            parent.callees_ns += call.ns;
            &mut parent.frame
        });
        self.pass.leave(&call, open.frame, parent);
    }

    /// Leaves a call that began in an earlier part to the stitcher.
    #[cold]
    fn end_carried_call(&mut self, piece: Piece, frame: P::Frame, ending: Option<Ending>) {
        self.carried -= 1;
        let frame = self.pass.suspend(frame);
        self.crossing.ended.push(SuspendedCall {
            piece,
            frame,
            ending,
        });
    }

    fn end_thread(&mut self) {
        self.change_state(self.now, State::Unknown);
        self.close_all(Ending::Unfinished);
    }

    /// Leaves the open calls to the stitcher. The next part accounts for the scheduler's current state.
    fn end_at_cut(&mut self) {
        if self.scheduling.state == State::Unknown {
            self.change_state(self.now, State::Unknown);
        }
        while let Some(open) = self.open.close_tracked() {
            self.depths[open.symbol.index()] -= 1;
            let piece = self.piece(&open, 0.0);
            let frame = self.pass.suspend(open.frame);
            self.crossing.open_at_end.push(SuspendedCall {
                piece,
                frame,
                ending: None,
            });
        }
        self.crossing.open_at_end.reverse();
    }

    fn finish(mut self) -> PairedPart<P::Suspended> {
        let delays_ns = self.overhead.setup_ns as f64 + self.overhead.waited_ns as f64;
        self.overhead.hooks_ns = (self.spent_ns - delays_ns - self.stopped_ns).max(0.0);
        self.overhead.last_ns = self.now;
        PairedPart {
            overhead: self.overhead,
            crossing: self.crossing,
        }
    }
}
