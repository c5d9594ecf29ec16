//! Parses event names in the syntax of `perf record -e`, and finds each event's codes on this
//! machine.

use perf_event_open_sys::bindings::{
    PERF_COUNT_SW_CONTEXT_SWITCHES, PERF_COUNT_SW_CPU_CLOCK, PERF_COUNT_SW_CPU_MIGRATIONS,
    PERF_COUNT_SW_DUMMY, PERF_COUNT_SW_TASK_CLOCK, PERF_TYPE_RAW, PERF_TYPE_SOFTWARE,
    PERF_TYPE_TRACEPOINT,
};

use crate::code::Code;
use crate::machine::{Machine, Pmu};
use crate::names;

/// The highest value of `precise_ip`.
const MOST_PRECISE: usize = 3;

/// A named event with its modifiers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub name: String,
    /// One code for each kind of core. Empty if the event's number on this processor is not known.
    pub codes: Vec<Code>,
    /// Whether the event counts in user mode, and in kernel mode.
    pub user: bool,
    pub kernel: bool,
    /// `precise_ip`: the number of `p` modifiers.
    pub precision: u8,
}

/// Why an event's name was not accepted.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum EventError {
    #[error("no event is named {name}")]
    Unknown { name: String, known: Vec<String> },
    #[error(
        "{0} is refused: tracing each system call would change the timing. Record without it, and `taillight report --view syscalls` gives the time in each from samples"
    )]
    SystemCalls(String),
    #[error("cannot use {name}: {why}")]
    Malformed { name: String, why: String },
}

/// Why a name has no codes.
enum LookupError {
    Unknown,
    /// With the reason, for the user.
    Malformed(String),
}

/// Splits a comma-separated list of events. Commas inside `pmu/…/` do not separate.
pub fn split_list(list: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    let is_separator = move |character| {
        inside ^= character == '/';
        character == ',' && !inside
    };
    list.split(is_separator)
        .map(str::trim)
        .filter(|name| !name.is_empty())
}

impl Event {
    /// The software event with this name, or the dummy event for any other name.
    pub fn software(name: &str) -> Self {
        let config = names::generic()
            .find(|known| known.name == name)
            .map_or(PERF_COUNT_SW_DUMMY.into(), |known| known.config);
        let codes = vec![Code::anywhere(PERF_TYPE_SOFTWARE, config)];
        Self {
            name: name.into(),
            codes,
            user: true,
            kernel: true,
            precision: 0,
        }
    }

    pub(crate) fn tracepoint(name: String, id: u64) -> Self {
        Self {
            name,
            codes: vec![Code::anywhere(PERF_TYPE_TRACEPOINT, id)],
            user: true,
            kernel: true,
            precision: 0,
        }
    }

    /// Reads `NAME`, `rNNN`, `PMU/TERMS/` or `GROUP:TRACEPOINT`, with the modifiers `u`, `k` and `p`.
    pub fn parse(text: &str, machine: &Machine) -> Result<Self, EventError> {
        if text.starts_with("syscalls:") || text.starts_with("raw_syscalls:") {
            return Err(EventError::SystemCalls(text.into()));
        }
        let is_modifiers = |text: &str| text.chars().all(|letter| "ukp".contains(letter));
        let (body, modifiers) = match text.rfind([':', '/']) {
            Some(at) if is_modifiers(&text[at + 1..]) => {
                (text[..=at].trim_end_matches(':'), &text[at + 1..])
            }
            _ => (text, ""),
        };
        let (name, codes) = look_up(body, machine).map_err(|why| match why {
            LookupError::Malformed(why) => EventError::Malformed {
                name: text.into(),
                why,
            },
            LookupError::Unknown => EventError::Unknown {
                name: body.into(),
                known: known_names(machine),
            },
        })?;
        Ok(Self {
            name: name + &text[body.len()..],
            codes,
            user: modifiers.contains('u') || !modifiers.contains('k'),
            kernel: modifiers.contains('k') || !modifiers.contains('u'),
            precision: modifiers.matches('p').count().min(MOST_PRECISE) as u8,
        })
    }

    fn is_software_among(&self, configs: &[u32]) -> bool {
        self.codes.iter().any(|code| {
            code.kind == PERF_TYPE_SOFTWARE
                && configs
                    .iter()
                    .any(|&config| code.config[0] == config.into())
        })
    }

    /// Whether the event counts nanoseconds.
    pub fn is_clock(&self) -> bool {
        self.is_software_among(&[PERF_COUNT_SW_CPU_CLOCK, PERF_COUNT_SW_TASK_CLOCK])
    }

    /// Whether the kernel counts each occurrence in software, as it does page faults and
    /// tracepoints.
    pub fn is_occurrence(&self) -> bool {
        !self.is_clock()
            && self
                .codes
                .iter()
                .any(|code| matches!(code.kind, PERF_TYPE_SOFTWARE | PERF_TYPE_TRACEPOINT))
    }

    /// Whether the event would silently count nothing with `exclude_kernel`.
    pub fn needs_kernel(&self) -> bool {
        !self.user
            || self
                .is_software_among(&[PERF_COUNT_SW_CONTEXT_SWITCHES, PERF_COUNT_SW_CPU_MIGRATIONS])
            || self
                .codes
                .iter()
                .any(|code| code.kind == PERF_TYPE_TRACEPOINT)
    }
}

fn known_names(machine: &Machine) -> Vec<String> {
    let listed = machine.pmus().into_iter().flat_map(|pmu| pmu.event_names());
    names::generic()
        .map(|known| known.name)
        .chain(names::by_vendor().map(String::from))
        .chain(listed)
        .collect()
}

/// The usual name and the codes of an event, which is given without modifiers.
fn look_up(text: &str, machine: &Machine) -> Result<(String, Vec<Code>), LookupError> {
    let cores = machine.core_pmus();
    let raw = |pmu: &Pmu, config| Code {
        config: [config, 0, 0],
        ..pmu.code()
    };
    if let Some(generic) = names::generic().find(|known| known.name.eq_ignore_ascii_case(text)) {
        let names::Generic {
            usual_name: name,
            kind,
            config,
            ..
        } = generic;
        if kind == PERF_TYPE_SOFTWARE || cores.len() < 2 {
            return Ok((name, vec![Code::anywhere(kind, config)]));
        }
        // On a hybrid processor, the upper half of a generic event's config selects the PMU.
        let on_core = |pmu| Code {
            kind,
            ..raw(pmu, config | u64::from(pmu.code().kind) << 32)
        };
        return Ok((name, cores.iter().map(on_core).collect()));
    }
    if let Some(name) = names::by_vendor().find(|name| name.eq_ignore_ascii_case(text)) {
        let codes = cores
            .iter()
            .filter_map(|pmu| Some(raw(pmu, names::vendor_number(name, pmu, machine)?)));
        return Ok((name.into(), codes.collect()));
    }
    let digits = text
        .strip_prefix('r')
        .map(|digits| digits.trim_start_matches("0x"));
    let codes = if let Some(config) = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok())
    {
        match cores.len() {
            0 | 1 => vec![Code::anywhere(PERF_TYPE_RAW, config)],
            _ => cores.iter().map(|pmu| raw(pmu, config)).collect(),
        }
    } else if let Some((group, name)) = text.split_once(':')
        && !text.contains('/')
    {
        let id = machine.tracepoint(group, name).ok_or_else(|| {
            LookupError::Malformed(format!(
                "{name} is not the modifiers u, k or p, and /sys/kernel/tracing has no such tracepoint that this user may read"
            ))
        })?;
        vec![Code::anywhere(PERF_TYPE_TRACEPOINT, id)]
    } else {
        look_up_in_sysfs(text, machine)?
    };
    Ok((text.into(), codes))
}

/// Looks in sysfs for `PMU/TERMS/`, or for the bare name of an event that some PMU lists.
fn look_up_in_sysfs(text: &str, machine: &Machine) -> Result<Vec<Code>, LookupError> {
    let mut pmus = machine.pmus();
    let all = pmus
        .iter()
        .map(|pmu| pmu.name.as_str())
        .collect::<Vec<_>>()
        .join(", ");
    let (named, terms) = match text.split_once('/') {
        Some((pmu, terms)) => (Some(pmu), terms.trim_end_matches('/')),
        None => (None, text),
    };
    pmus.retain(|pmu| match named {
        Some(name) => pmu.name == name,
        None => pmu
            .event_names()
            .iter()
            .any(|name| name.eq_ignore_ascii_case(text)),
    });
    match pmus.first() {
        None => Err(match named {
            Some(name) => LookupError::Malformed(format!(
                "there is no PMU named {name}. This machine has {all}"
            )),
            None => LookupError::Unknown,
        }),
        Some(pmu) if pmu.is_uncore() => Err(LookupError::Malformed(format!(
            "{} counts for a whole socket, not for a thread",
            pmu.name
        ))),
        Some(_) => pmus
            .iter()
            .map(|pmu| pmu.encode(terms).map_err(LookupError::Malformed))
            .collect(),
    }
}
