//! Chooses the few things that a reader should know first. The text, the JSON and the page all show these.

use super::Summary;
use super::busy;
use super::ending::{self, LastStack};
use super::same_path::SamePath;
use crate::dataset::Dataset;
use crate::dataset::catalog::IN_KERNEL;
use crate::dataset::ownership::Ownership;
use crate::views::ranks::Ranks;
use crate::views::{calls, waits};
use crate::why::{self, Kind, Of, Why};

const MOST_FINDINGS: usize = 3;
/// Shares of fewer samples than this are too rough to state.
pub(super) const FEWEST_SAMPLES: u64 = 30;
/// A slow instance whose cause is in the program is preferred, unless another is this many times as long.
const LEADING_RATIO: u64 = 4;
/// Sleeps in the middle of work, and time without a CPU, matter from these shares of the CPU time.
const WAIT_SHARE: f64 = 0.2;
const PREEMPTED_SHARE: f64 = 0.5;
/// Neither matters if it is shorter than this.
const LEAST_WAIT_NS: u64 = 20_000_000;
/// The slowest instance is mentioned beside the chosen one if it is this many times as long.
const LONGER_RATIO: f64 = 1.1;
/// A function is hot from this share of the samples.
const HOT_SHARE: f64 = 0.1;
/// Time in the kernel, and time in an interpreter, are findings from these shares of the samples.
const KERNEL_SHARE: f64 = 0.5;
const INTERPRETER_SHARE: f64 = 0.5;

/// Something that is true of the recording, and worth reading.
pub enum Finding {
    Crash {
        signal: &'static str,
        /// Of the thread with the latest event.
        last_stack: Option<LastStack>,
    },
    /// One rank of a parallel job keeps the others waiting, or none does.
    Ranks(Box<Ranks>),
    Slow(Box<Slow>),
    /// Threads slept for long at one place, in the middle of work.
    Wait(waits::Row),
    /// Threads were ready to run, and had no CPU.
    Preempted {
        preempted_ns: u64,
        cpu_ns: u64,
    },
    IdleLoop(SamePath),
    /// This share of the CPU time is in an interpreter that does not name the program's functions.
    Interpreter {
        share: f64,
    },
    /// Most CPU time is in the kernel. The summary's system calls say how it was entered.
    Kernel {
        share: f64,
    },
    /// The function with the most CPU time, by samples.
    Hot(busy::Row),
    /// Not even this function, which has the most CPU time, is hot.
    Flat(busy::Row),
    /// The function with the most self time, by its calls.
    MostSelfTime(Box<calls::Row>),
}

/// A slow call, span, request, busy period or stall, or a deadlock.
#[derive(Clone, Debug)]
pub struct Slow {
    pub of: Of,
    pub row: why::Row,
    /// See [`why::Tail`].
    pub period_ns: Option<u64>,
    pub warm_up_until_ns: Option<u64>,
    /// All the waits at the place where it was blocked, if they matter.
    pub waits: Option<waits::Row>,
    pub longer: Option<Longer>,
}

/// The slowest instance, where it was passed over because the program did not make it slow.
#[derive(Clone, Copy, Debug)]
pub struct Longer {
    pub duration_ns: u64,
    /// Whether the recorder made it slow. Otherwise the scheduler or the machine did.
    pub is_recorders: bool,
}

impl Slow {
    /// Whether the program can be blamed, and not the scheduler or the machine.
    fn is_programs_fault(row: &why::Row) -> bool {
        let is_machines = |kind| matches!(kind, Kind::Preempted | Kind::Unexplained);
        row.root
            .as_ref()
            .is_some_and(|root| !is_machines(root.kind))
    }

    fn choose(dataset: &Dataset, why: &Why) -> Option<Self> {
        let subject = why.subject.as_ref()?;
        // A call of an interpreter's or a library's function is no unit of the program's work.
        if subject.of == Of::Calls
            && dataset.filter.name.is_none()
            && (why.symbol)
                .is_some_and(|symbol| dataset.catalog.entry(symbol).ownership() != Ownership::Own)
        {
            return None;
        }
        let rows = why.rows.iter().take(why::DEFAULT_TOP);
        let mut candidates = rows.filter(|row| row.stands_out() && !row.is_mostly_recorders());
        let longest_ns = candidates.clone().map(|row| row.duration_ns).max()?;
        let row = candidates
            .clone()
            .find(|row| {
                Self::is_programs_fault(row) && row.duration_ns >= longest_ns / LEADING_RATIO
            })
            .or_else(|| candidates.next())?;
        let max_ns = subject.timing.raw()?.max;
        let slowest =
            (why.rows.iter().take(why::DEFAULT_TOP)).find(|row| row.duration_ns == max_ns);
        // Only the recorder's part can keep the slowest out of the rows.
        let is_recorders = slowest.is_none_or(why::Row::is_mostly_recorders);
        let is_passed_over = max_ns as f64 > LONGER_RATIO * row.duration_ns as f64
            && slowest.map_or(subject.of == Of::BusyPeriods, |row| {
                is_recorders || !Self::is_programs_fault(row)
            });
        let tail = why.tail.as_ref();
        Some(Self {
            of: subject.of,
            row: row.clone(),
            period_ns: tail.and_then(|tail| tail.period_ns),
            warm_up_until_ns: tail.and_then(|tail| tail.warm_up_until_ns),
            waits: None,
            longer: is_passed_over.then_some(Longer {
                duration_ns: max_ns,
                is_recorders,
            }),
        })
    }
}

/// The most important first.
pub(super) fn choose(
    dataset: &Dataset,
    summary: &Summary,
    why: Option<&Why>,
    ranks: Option<Ranks>,
) -> Vec<Finding> {
    let mut slow = why.and_then(|why| Slow::choose(dataset, why));
    let mut wait = longest_wait(summary);
    if let Some(slow) = &mut slow
        && let Some(cause) = slow.row.causes.first()
        && cause.kind == Kind::Blocked
    {
        slow.waits =
            wait.take_if(|row| cause.object == row.object && cause.place.starts_with(&row.name));
    }
    let blames_program = (slow.as_ref())
        .is_some_and(|slow| Slow::is_programs_fault(&slow.row) || slow.waits.is_some());
    let mut slow = slow.map(|slow| Finding::Slow(Box::new(slow)));
    let idle_loop = summary.same_path.clone().filter(|path| path.looks_idle);

    let mut findings = Vec::from_iter(crash(summary));
    findings.extend(ranks.map(|job| Finding::Ranks(Box::new(job))));
    findings.extend(slow.take_if(|_| blames_program));
    findings.extend(wait.map(Finding::Wait));
    findings.extend(idle_loop.map(Finding::IdleLoop));
    findings.extend(cpu_time(summary));
    findings.extend(slow);
    findings.extend(preempted(summary));
    findings.truncate(MOST_FINDINGS);
    findings
}

fn crash(summary: &Summary) -> Option<Finding> {
    Some(Finding::Crash {
        signal: ending::fatal_signal(&summary.run, &summary.last_stacks)?,
        last_stack: summary.last_stacks.first().cloned(),
    })
}

fn longest_wait(summary: &Summary) -> Option<waits::Row> {
    let row = summary.waits_in_work().next()?;
    let least_ns = WAIT_SHARE * summary.scheduling.cpu_ns? as f64;
    (row.total_ns >= LEAST_WAIT_NS && row.total_ns as f64 >= least_ns).then(|| row.clone())
}

fn preempted(summary: &Summary) -> Option<Finding> {
    let preempted_ns = summary.scheduling.preempted_ns?;
    let cpu_ns = summary.scheduling.cpu_ns?;
    let matters =
        preempted_ns >= LEAST_WAIT_NS && preempted_ns as f64 >= PREEMPTED_SHARE * cpu_ns as f64;
    matters.then_some(Finding::Preempted {
        preempted_ns,
        cpu_ns,
    })
}

fn cpu_time(summary: &Summary) -> Option<Finding> {
    if !summary.has_telling_samples() {
        let row = *summary.by_self_time().first()?;
        return Some(Finding::MostSelfTime(Box::new(row.clone())));
    }
    if summary.sampling.samples < FEWEST_SAMPLES {
        return None;
    }
    let interpreters = summary.busy.iter().filter(|row| row.is_interpreter);
    let share = interpreters.map(|row| row.share).sum();
    if share >= INTERPRETER_SHARE {
        return Some(Finding::Interpreter { share });
    }
    let row = summary.busy.first()?.clone();
    let sampled_entries = summary.syscalls.iter().filter(|row| row.name != IN_KERNEL);
    let share = sampled_entries.map(|row| row.share).sum();
    if share >= KERNEL_SHARE && row.share < KERNEL_SHARE {
        return Some(Finding::Kernel { share });
    }
    Some(match row.share >= HOT_SHARE {
        true => Finding::Hot(row),
        false => Finding::Flat(row),
    })
}
