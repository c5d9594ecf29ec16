//! Spans, requests and counters for Taillight to record.
//!
//! With no recorder a probe is one load and one branch. Names and stages are string literals. An
//! id is a `u64` that is unique, while its request is open, for its name in its process.
//!
//! ```
//! use taillight_probe::{counter, request, request_label, request_stage, request_wait, span};
//!
//! let request = request!("compress", 7);
//! request_label!("compress", 7, format!("level {}", 3));
//! {
//!     let _parsing = span!("parse");
//!     counter!("queue_depth", 3);
//! }
//! request_wait!("compress", request.id(), "device");
//! let callback = std::thread::spawn(move || {
//!     request_stage!("compress", request.id(), "callback");
//!     // The request ends here, with its guard.
//! });
//! callback.join().unwrap();
//! ```
#![no_std]
#![deny(missing_docs)]

use core::marker::PhantomData;

#[doc(hidden)]
pub mod site;

use site::Site;

#[doc(hidden)]
#[macro_export]
macro_rules! site {
    ($kind:ident, $name:literal, $stage:literal) => {{
        static SITE: $crate::site::Site = $crate::site::Site::new(
            $crate::site::Kind::$kind,
            ::core::concat!($name, "\0"),
            ::core::concat!($stage, "\0"),
        );
        &SITE
    }};
}

/// Begins a span, which ends when the [`Span`] that this returns is dropped.
#[macro_export]
macro_rules! span {
    ($name:literal) => {
        $crate::Span::begin($crate::site!(SpanBegin, $name, ""))
    };
}

/// Begins a request on this thread. It ends when the [`Request`] that this returns is dropped.
#[macro_export]
macro_rules! request {
    ($name:literal, $id:expr) => {
        $crate::Request::begin(
            $crate::site!(RequestBegin, $name, ""),
            $crate::site!(RequestEnd, $name, ""),
            $id,
        )
    };
}

/// Begins a request on this thread, with no guard. [`request_end!`] ends it.
#[macro_export]
macro_rules! request_begin {
    ($name:literal, $id:expr) => {
        $crate::site!(RequestBegin, $name, "").fire($id)
    };
}

/// Says that a request is handed off, and that no thread works on it.
#[macro_export]
macro_rules! request_wait {
    ($name:literal, $id:expr, $stage:literal) => {
        $crate::site!(RequestWait, $name, $stage).fire($id)
    };
}

/// Says that this thread, which may be any, works on a request now.
#[macro_export]
macro_rules! request_stage {
    ($name:literal, $id:expr, $stage:literal) => {
        $crate::site!(RequestStage, $name, $stage).fire($id)
    };
}

/// Labels an open request with text that is known only at run time, such as a route.
///
/// The text is any `AsRef<[u8]>`, and its first 128 bytes are copied at once. A later label replaces an
/// earlier one.
#[macro_export]
macro_rules! request_label {
    ($name:literal, $id:expr, $text:expr) => {
        $crate::site!(RequestLabel, $name, "")
            .fire_with_label($id, ::core::convert::AsRef::<[u8]>::as_ref(&$text))
    };
}

/// Ends a request that [`request_begin!`] began.
#[macro_export]
macro_rules! request_end {
    ($name:literal, $id:expr) => {
        $crate::site!(RequestEnd, $name, "").fire($id)
    };
}

/// Notes a counter's value, which is an `i64`.
#[macro_export]
macro_rules! counter {
    ($name:literal, $value:expr) => {
        $crate::site!(Counter, $name, "").fire(::core::primitive::i64::cast_unsigned($value))
    };
}

/// Has the flight recorder save this moment.
#[macro_export]
macro_rules! trigger {
    ($name:literal) => {
        $crate::site!(Trigger, $name, "").fire(0)
    };
}

/// Ends the thread's innermost span when it is dropped.
///
/// Spans nest on one thread, so do not hold one across an `await`. Use a [`Request`] there.
#[must_use = "the span ends when this is dropped"]
#[derive(Debug)]
pub struct Span(PhantomData<*const ()>);

impl Span {
    #[doc(hidden)]
    #[inline(always)]
    pub fn begin(site: &'static Site) -> Self {
        site.fire(0);
        Self(PhantomData)
    }
}

impl Drop for Span {
    #[inline(always)]
    fn drop(&mut self) {
        site!(SpanEnd, "", "").fire(0);
    }
}

/// Ends its request when it is dropped, on whichever thread.
#[must_use = "the request ends when this is dropped"]
#[derive(Debug)]
pub struct Request {
    end: &'static Site,
    id: u64,
}

impl Request {
    #[doc(hidden)]
    #[inline(always)]
    pub fn begin(begin: &'static Site, end: &'static Site, id: u64) -> Self {
        begin.fire(id);
        Self { end, id }
    }

    /// The id, for [`request_wait!`] and [`request_stage!`].
    #[inline]
    pub fn id(&self) -> u64 {
        self.id
    }
}

impl Drop for Request {
    #[inline(always)]
    fn drop(&mut self) {
        self.end.fire(self.id);
    }
}
