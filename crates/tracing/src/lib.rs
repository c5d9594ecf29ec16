//! A layer for [`tracing`](https://docs.rs/tracing) whose spans Taillight records as requests.
//!
//! ```
//! use tracing_subscriber::prelude::*;
//!
//! tracing_subscriber::registry().with(taillight_tracing::layer()).init();
//! ```
//!
//! A root span is a request from its creation until it closes, however many threads poll it. The request
//! is worked on while one of its spans is entered, and otherwise waits. Its child spans are its stages.
//!
//! With no recorder, the layer does one load and one branch for each step of a span. Like any layer
//! without a filter, it enables every span and event that no global filter disables. Give it a filter
//! of its own to leave out those of libraries, or a span that lasts as long as a connection:
//!
//! ```
//! use tracing_subscriber::{filter::LevelFilter, prelude::*};
//!
//! let layer = taillight_tracing::layer().label_with(&["method", "route"]);
//! tracing_subscriber::registry().with(layer.with_filter(LevelFilter::INFO)).init();
//! ```
#![deny(missing_docs)]
#![forbid(unsafe_code)]

mod label;
mod sites;

use taillight_probe::site;
use taillight_probe::site::is_connected;
use tracing_core::Subscriber;
use tracing_core::span::{Attributes, Id, Record};
use tracing_subscriber::layer::Context;

use self::label::Label;

/// The layer, with no labels.
pub fn layer() -> Layer {
    Layer { label_fields: &[] }
}

/// Passes each step of each span to Taillight's recorder, if there is one.
///
/// It keeps no state for a span. Which request a span belongs to is worked out from the recording.
#[derive(Clone, Copy, Debug)]
pub struct Layer {
    label_fields: &'static [&'static str],
}

impl Layer {
    /// Labels a request with these fields of any of its spans.
    ///
    /// Fields that are set together are joined by spaces, in the span's order. Fields that are set
    /// later replace the label. No other field's value is recorded.
    #[must_use]
    pub fn label_with(self, fields: &'static [&'static str]) -> Self {
        Self {
            label_fields: fields,
        }
    }

    #[inline(never)]
    fn open(&self, span: &Attributes, id: &Id) {
        if !span.is_contextual() {
            site!(TracingParent, "", "").fire(span.parent().map_or(0, Id::into_u64));
        }
        sites::opening(span.metadata()).fire(id.into_u64());
        if !self.label_fields.is_empty() {
            self.label(id, &Record::new(span.values()));
        }
    }

    #[inline(never)]
    fn label(&self, id: &Id, values: &Record) {
        let mut label = Label::new(self.label_fields);
        values.record(&mut label);
        if let Some(text) = label.text() {
            site!(TracingLabel, "", "").fire_with_label(id.into_u64(), text);
        }
    }
}

impl<S: Subscriber> tracing_subscriber::Layer<S> for Layer {
    #[inline]
    fn on_new_span(&self, span: &Attributes, id: &Id, _: Context<S>) {
        if is_connected() {
            self.open(span, id);
        }
    }

    #[inline]
    fn on_record(&self, id: &Id, values: &Record, _: Context<S>) {
        if is_connected() && !self.label_fields.is_empty() {
            self.label(id, values);
        }
    }

    #[inline]
    fn on_enter(&self, id: &Id, _: Context<S>) {
        site!(TracingEnter, "", "").fire(id.into_u64());
    }

    #[inline]
    fn on_exit(&self, id: &Id, _: Context<S>) {
        site!(TracingExit, "", "").fire(id.into_u64());
    }

    #[inline]
    fn on_close(&self, id: Id, _: Context<S>) {
        site!(TracingClose, "", "").fire(id.into_u64());
    }
}
