//! The stack of calls that are open on a thread. Every reader of events keeps its stack here, so all
//! follow the same three rules:
//!
//! - A call deeper than [`MAX_DEPTH`] is not tracked, and neither is its exit. Its time counts as
//!   its caller's.
//! - An exit with nothing open is ignored.
//! - Nothing stays open across missing events. See [`Event::forgets`].

use crate::model::event::{Ending, Event, Layer, Nesting, Opening};

/// How many calls of one layer can be open on a thread.
pub const MAX_DEPTH: usize = 16_384;

/// The open calls of one layer. `T` is what the user of the stack keeps for each call.
#[derive(Clone, Debug)]
pub struct OpenCalls<T> {
    calls: Vec<T>,
    /// How many calls are open beyond `MAX_DEPTH`.
    untracked: u64,
}

impl<T> Default for OpenCalls<T> {
    fn default() -> Self {
        Self {
            calls: Vec::new(),
            untracked: 0,
        }
    }
}

impl<T> OpenCalls<T> {
    /// Opens a call, which `make` builds from its caller. Returns whether the call is tracked.
    #[inline(always)]
    pub fn open(&mut self, make: impl FnOnce(Option<&T>) -> T) -> bool {
        if self.calls.len() == MAX_DEPTH {
            self.untracked += 1;
            return false;
        }
        let call = make(self.calls.last());
        self.calls.push(call);
        true
    }

    /// Closes the innermost call, and returns it if it was tracked.
    #[inline(always)]
    pub fn close(&mut self) -> Option<T> {
        if self.untracked > 0 {
            self.untracked -= 1;
            return None;
        }
        self.calls.pop()
    }

    /// Closes the innermost tracked call, and all the untracked calls inside it.
    pub fn close_tracked(&mut self) -> Option<T> {
        self.untracked = 0;
        self.calls.pop()
    }

    /// Drops every open call.
    pub fn forget(&mut self) {
        self.untracked = 0;
        self.calls.clear();
    }

    /// The tracked calls, outermost first.
    #[inline(always)]
    pub fn calls(&self) -> &[T] {
        &self.calls
    }

    /// The innermost call, if it is tracked.
    pub fn innermost_mut(&mut self) -> Option<&mut T> {
        self.calls.last_mut().filter(|_| self.untracked == 0)
    }

    #[inline(always)]
    pub fn calls_mut(&mut self) -> &mut [T] {
        &mut self.calls
    }
}

/// What [`OpenLayers::follow`] did with an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change<T> {
    Opened(Opening),
    /// `ending` is `None` for an exit that was seen.
    Closed {
        layer: Layer,
        call: T,
        ending: Option<Ending>,
    },
    /// The event opens or closes a call that is not tracked.
    Untracked,
    /// The event marks missing events, so the layers that it affects are now empty.
    Forgot,
    /// The event has nothing to do with open calls.
    Nothing,
}

/// A thread's open calls in every layer.
#[derive(Clone, Debug)]
pub struct OpenLayers<T> {
    layers: [OpenCalls<T>; Layer::ALL.len()],
}

impl<T> Default for OpenLayers<T> {
    fn default() -> Self {
        Self {
            layers: Default::default(),
        }
    }
}

impl<T> OpenLayers<T> {
    /// Applies the thread's next event. `make` builds what is kept for a call that opens.
    #[inline(always)]
    pub fn follow(&mut self, event: Event, make: impl FnOnce(Opening) -> T) -> Change<T> {
        match event.nesting() {
            Some(Nesting::Open(opening)) => {
                if self.layers[opening.layer as usize].open(|_| make(opening)) {
                    Change::Opened(opening)
                } else {
                    Change::Untracked
                }
            }
            Some(Nesting::Close { layer, ending }) => match self.layers[layer as usize].close() {
                Some(call) => Change::Closed {
                    layer,
                    call,
                    ending,
                },
                None => Change::Untracked,
            },
            None => {
                let mut change = Change::Nothing;
                for layer in Layer::ALL {
                    if event.forgets(layer) {
                        self.layers[layer as usize].forget();
                        change = Change::Forgot;
                    }
                }
                change
            }
        }
    }

    /// The open calls of `layer`, outermost first.
    #[inline(always)]
    pub fn of(&self, layer: Layer) -> &[T] {
        self.layers[layer as usize].calls()
    }

    pub fn layer_mut(&mut self, layer: Layer) -> &mut OpenCalls<T> {
        &mut self.layers[layer as usize]
    }

    /// The open calls layer by layer, each layer's outermost first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &T> {
        self.layers.iter().flat_map(OpenCalls::calls)
    }

    pub fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ids::FunctionId;

    fn enter(function: u32) -> Event {
        Event::Enter {
            function: FunctionId(function),
            stack: 0,
        }
    }

    fn follow(events: impl IntoIterator<Item = Event>) -> OpenLayers<u32> {
        let mut open = OpenLayers::default();
        for event in events {
            open.follow(event, |opening| opening.function.0);
        }
        open
    }

    #[test]
    fn exits_of_calls_past_the_depth_limit_do_not_close_their_callers() {
        let entries = (0..MAX_DEPTH as u32 + 5).map(enter);
        let open = follow(entries.chain([Event::Exit; 6]));
        assert_eq!(open.of(Layer::Call).last(), Some(&(MAX_DEPTH as u32 - 2)));
    }

    #[test]
    fn a_loss_empties_only_the_layers_of_its_own_track() {
        let begin = |layer| Event::Begin {
            layer,
            name: FunctionId(7),
        };
        let opened = [enter(1), begin(Layer::Span), begin(Layer::Uprobe)];
        let depths = |loss| {
            let open = follow(opened.into_iter().chain([loss]));
            Layer::ALL.map(|layer| open.of(layer).len())
        };
        assert_eq!(depths(Event::Lost { events: 1 }), [0, 0, 1]);
        assert_eq!(depths(Event::Gap), [0, 0, 1]);
        assert_eq!(depths(Event::SampleGap), [1, 1, 0]);
    }

    #[test]
    fn an_exit_with_nothing_open_leaves_the_next_call_alone() {
        assert_eq!(follow([Event::Exit, enter(3)]).of(Layer::Call), [3]);
    }
}
