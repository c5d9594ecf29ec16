//! The result of `why`: slow instances, each with the causes that its time is split into.
//!
//! An *instance* is one call, span, request, busy period or stall.

use serde::Serialize;
use taillight_recording::{NameKind, TimeRange};

use super::breakdown::Holdup;
use crate::dataset::catalog::Symbol;
use crate::dataset::thread_name::ThreadName;
use crate::dataset::trust::Trust;
use crate::stats::timing::Timing;

/// An instance stands out if it takes this much longer than twice the median.
const STANDS_OUT_NS: u64 = 10_000;
pub const BUSY_PERIOD: &str = "a busy period";

/// What an instance was doing in some of its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// The thread ran the program's code.
    Code,
    /// The thread slept, waited or was stopped.
    Blocked,
    /// The thread wanted a CPU, and had none.
    Preempted,
    /// The kernel handled the thread's page faults.
    PageFaults,
    /// No thread worked on the request.
    Queued,
    /// The request's task was suspended, until something that it awaited was ready.
    Awaiting,
    /// The request's executor was busy, and could not poll it.
    Executor,
    /// Taillight took the time, or lost the events.
    Recorder,
    /// The recording does not show what happened.
    Unexplained,
}

/// One part of an instance's time, or the mean of that part over several instances.
#[derive(Clone, Debug, Serialize)]
pub struct Cause {
    pub kind: Kind,
    /// A function, stage or thread. Functions read `callee < caller`.
    #[serde(rename = "where")]
    pub place: String,
    pub ns: u64,
    /// `ns`, less the same cause's mean in typical instances.
    pub excess_ns: i64,
    /// The number of calls, sleeps, preemptions or faults, or of requests that were ahead.
    pub count: Option<u64>,
    /// The thread that woke or preempted the instance, the request that it waited behind, or the one
    /// that held its executor.
    pub by: Option<String>,
    /// A remark, such as the system call of a sleep.
    pub detail: Option<String>,
    /// What a blocked thread waited on.
    pub object: Option<String>,
    /// Whose time it is. Only a nested cause has this.
    #[serde(flatten)]
    pub thread: Option<ThreadName>,
    /// Whether it is only likely that this thread is the one that was waited for.
    pub inferred: bool,
    /// What the threads that it waited for did meanwhile, the longest first. Their times add up to `ns`.
    pub causes: Vec<Cause>,
    /// For a nested cause: the longest of the times that it is a part of, from the start of the recording.
    #[serde(skip)]
    pub during: Option<TimeRange>,
    /// Whether a thread of the recorder is what preempted.
    #[serde(skip)]
    pub(super) is_by_recorder: bool,
    /// The times that `causes` are still to be found for.
    #[serde(skip)]
    pub(super) holdups: Vec<Holdup>,
}

/// The end of a chain of causes.
#[derive(Clone, Debug, Serialize)]
pub struct Root {
    pub kind: Kind,
    #[serde(rename = "where")]
    pub place: String,
    #[serde(flatten)]
    pub thread: ThreadName,
    /// Over all the ways in which the chain leads to it.
    pub ns: u64,
    /// Whether any step to it is inferred.
    pub inferred: bool,
    /// The longest of the causes that it sums up.
    #[serde(skip)]
    pub cause: Cause,
}

impl Cause {
    /// A cause with no count, `by` or detail.
    pub(super) fn new(kind: Kind, place: String, ns: u64, excess_ns: i64) -> Self {
        Self {
            kind,
            place,
            ns,
            excess_ns,
            count: None,
            by: None,
            detail: None,
            object: None,
            thread: None,
            inferred: false,
            causes: Vec::new(),
            during: None,
            is_by_recorder: false,
            holdups: Vec::new(),
        }
    }

    /// Appends a remark to `detail`.
    pub(super) fn add_detail(&mut self, text: &str) {
        self.detail = Some(match self.detail.take() {
            Some(detail) => format!("{detail}, {text}"),
            None => text.into(),
        });
    }
}

/// One slow call, span, request, busy period or stall.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    /// For a stall, the thread's name. For a busy period, [`BUSY_PERIOD`].
    pub name: String,
    /// Only a request has an id.
    pub id: Option<u64>,
    /// Whether the id is a span's, which the program did not choose.
    #[serde(skip)]
    pub is_span_id: bool,
    pub label: Option<String>,
    /// The duration as recorded. The time that measuring added is one of the causes.
    pub duration_ns: u64,
    /// Whether that is only the part of a busy period that was recorded and selected.
    pub partial: bool,
    /// The median duration. For a stall it is 0.
    pub typical_ns: u64,
    /// The same without the hooks' cost.
    #[serde(skip)]
    pub corrected_typical_ns: u64,
    /// When the instance began, from the start of the recording.
    pub time_ns: u64,
    /// The thread on which the instance began.
    #[serde(flatten)]
    pub thread: ThreadName,
    /// The largest excess first. Their times add up to `duration_ns`.
    pub causes: Vec<Cause>,
    /// The end of the chain under the first cause, or that cause itself. An instance that took no time has none.
    pub root: Option<Root>,
    /// What `--value` recorded of a call.
    pub values: Vec<CallValue>,
}

impl Row {
    /// Whether it took much longer than the typical ones.
    pub fn stands_out(&self) -> bool {
        self.duration_ns > 2 * self.typical_ns + STANDS_OUT_NS
    }

    /// Its duration without the recorder's part.
    pub(super) fn own_ns(&self) -> u64 {
        self.duration_ns.saturating_sub(recorders_ns(&self.causes))
    }

    /// Whether the recorder made it slow.
    pub(crate) fn is_mostly_recorders(&self) -> bool {
        let excess_ns = self.duration_ns.saturating_sub(self.typical_ns);
        let root = self.root.as_ref();
        recorders_ns(&self.causes) > excess_ns / 2
            || root.is_some_and(|root| root.kind == Kind::Recorder || root.cause.is_by_recorder)
    }
}

/// How much of `causes` comes down to the recorder: to its hooks, its stops, or its threads' taking a CPU.
fn recorders_ns(causes: &[Cause]) -> u64 {
    let of_cause = |cause: &Cause| match cause.kind == Kind::Recorder || cause.is_by_recorder {
        true => cause.ns,
        false => recorders_ns(&cause.causes),
    };
    causes.iter().map(of_cause).sum()
}

/// An argument or a return value.
#[derive(Clone, Debug, Serialize)]
pub struct CallValue {
    /// Its name as the user typed it, such as `ret`.
    pub what: String,
    pub text: String,
}

/// What the explained instances are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Of {
    Calls,
    Spans,
    Requests,
    BusyPeriods,
    Stalls,
    Deadlocks,
}

impl Of {
    /// What the instances of a function's or a span's name are.
    pub(super) fn calls_or_spans(kind: NameKind) -> Self {
        match kind {
            NameKind::Span => Self::Spans,
            _ => Self::Calls,
        }
    }

    /// Whether some instances are typical. Otherwise every one is a fault.
    pub fn has_typical(self) -> bool {
        !matches!(self, Self::Stalls | Self::Deadlocks)
    }
}

/// The name that is explained, and the durations of all its instances.
#[derive(Clone, Debug, Serialize)]
pub struct Subject {
    /// For busy periods, the functions that wait for work. `None` for stalls and deadlocks.
    pub name: Option<String>,
    /// The label, or the glob, that the requests were chosen by.
    pub label: Option<String>,
    pub of: Of,
    pub count: u64,
    #[serde(flatten, serialize_with = "Timing::serialize_as_recorded")]
    pub timing: Timing,
    /// For busy periods, the busiest first. A period is compared with those of its own group.
    #[serde(skip)]
    pub groups: Vec<PeriodGroup>,
}

/// The busy periods of the threads that wait for work in one place.
#[derive(Clone, Debug)]
pub struct PeriodGroup {
    /// The name of one of them, and their number.
    pub thread: String,
    pub threads: usize,
    pub count: u64,
    pub timing: Timing,
}

/// The instances from some percentile of duration up, taken together.
#[derive(Clone, Debug, Serialize)]
pub struct Tail {
    pub percentile: f64,
    /// The duration at `percentile`.
    pub from_ns: u64,
    pub count: u64,
    /// The mean of each cause.
    pub causes: Vec<Cause>,
    /// The time between outliers, if that is regular.
    pub period_ns: Option<u64>,
    /// When the last outlier ended, if all are in the first tenth of the run.
    pub warm_up_until_ns: Option<u64>,
}

/// The explanation of one name's slowest instances.
#[derive(Serialize)]
pub struct Why {
    /// The slowest first. Of busy periods, the first is the slowest that has the costliest root cause.
    #[serde(skip)]
    pub rows: Vec<Row>,
    /// `None` if there is nothing to explain.
    pub subject: Option<Subject>,
    /// The mean of each cause in instances near the median.
    pub typical: Vec<Cause>,
    pub tail: Option<Tail>,
    /// The function or span that is explained.
    #[serde(skip)]
    pub(crate) symbol: Option<Symbol>,
    /// Other names that have a tail.
    pub others: Vec<String>,
    #[serde(skip)]
    pub other_labels: Vec<String>,
    /// For a scatter plot: some random instances, and the slowest.
    #[serde(skip)]
    pub points: Vec<Point>,
    #[serde(skip)]
    pub trust: Trust,
}

impl Why {
    /// The result when there is nothing to explain.
    pub(super) fn empty(trust: Trust) -> Self {
        Self {
            rows: Vec::new(),
            subject: None,
            typical: Vec::new(),
            tail: None,
            symbol: None,
            others: Vec::new(),
            other_labels: Vec::new(),
            points: Vec::new(),
            trust,
        }
    }

    /// The slowest instance, if it stands out from the typical ones.
    pub fn top_finding(&self) -> Option<&Row> {
        self.rows.first().filter(|row| row.stands_out())
    }
}

/// One instance in a scatter plot.
#[derive(Clone, Copy, Debug)]
pub struct Point {
    /// When it began, from the start of the recording.
    pub time_ns: u64,
    pub duration_ns: u64,
}
