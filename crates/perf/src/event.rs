//! Events as perf spells them.

use perf_event_open_sys::bindings::{
    PERF_COUNT_SW_CONTEXT_SWITCHES, PERF_COUNT_SW_CPU_CLOCK, PERF_COUNT_SW_CPU_MIGRATIONS,
    PERF_COUNT_SW_DUMMY, PERF_COUNT_SW_TASK_CLOCK, PERF_TYPE_RAW, PERF_TYPE_SOFTWARE,
    PERF_TYPE_TRACEPOINT,
};

use crate::{Machine, names};

/// An event as one PMU numbers it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Code {
    pub kind: u32,
    pub config: [u64; 3],
    /// The CPUs that have it, unless all do.
    pub cpus: Option<Vec<u32>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub name: String,
    /// One for each kind of core. None if its number on this processor is not known.
    pub codes: Vec<Code>,
    /// Where it counts.
    pub user: bool,
    pub kernel: bool,
    pub precision: u8,
}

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

impl Code {
    fn anywhere(kind: u32, config: u64) -> Self {
        Self {
            kind,
            config: [config, 0, 0],
            cpus: None,
        }
    }
}

/// The events in a list, whose commas inside `pmu/…/` do not count.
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
    pub fn software(name: &str) -> Self {
        let config = names::generic()
            .find(|known| known.0 == name)
            .map_or(PERF_COUNT_SW_DUMMY.into(), |known| known.3);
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
        let cut = text
            .rfind([':', '/'])
            .filter(|&at| text[at + 1..].chars().all(|letter| "ukp".contains(letter)));
        let (body, modifiers) = cut.map_or((text, ""), |at| {
            (text[..=at].trim_end_matches(':'), &text[at + 1..])
        });
        let (name, codes) = look_up(body, machine).map_err(|why| match why {
            Some(why) => EventError::Malformed {
                name: text.into(),
                why,
            },
            None => EventError::Unknown {
                name: body.into(),
                known: known_names(machine),
            },
        })?;
        Ok(Self {
            name: name + &text[body.len()..],
            codes,
            user: modifiers.contains('u') || !modifiers.contains('k'),
            kernel: modifiers.contains('k') || !modifiers.contains('u'),
            precision: modifiers.matches('p').count().min(3) as u8,
        })
    }

    fn is_software_among(&self, configs: &[u32]) -> bool {
        self.codes.iter().any(|code| {
            code.kind == PERF_TYPE_SOFTWARE && configs.iter().any(|&it| code.config[0] == it.into())
        })
    }

    /// Whether it counts nanoseconds.
    pub fn is_clock(&self) -> bool {
        self.is_software_among(&[PERF_COUNT_SW_CPU_CLOCK, PERF_COUNT_SW_TASK_CLOCK])
    }

    /// Whether the kernel's own code counts it, one by one.
    pub fn is_occurrence(&self) -> bool {
        !self.is_clock()
            && self
                .codes
                .iter()
                .any(|code| matches!(code.kind, PERF_TYPE_SOFTWARE | PERF_TYPE_TRACEPOINT))
    }

    /// Whether it would silently count nothing where the kernel is left out.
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
        .map(|known| known.0)
        .chain(names::by_vendor().map(String::from))
        .chain(listed)
        .collect()
}

/// The usual name and the codes. The error has no reason if the name is just not known.
fn look_up(text: &str, machine: &Machine) -> Result<(String, Vec<Code>), Option<String>> {
    let cores = machine.core_pmus();
    let raw = |pmu: &crate::machine::Pmu, config| Code {
        config: [config, 0, 0],
        ..pmu.code()
    };
    if let Some((_, name, kind, config)) =
        names::generic().find(|known| known.0.eq_ignore_ascii_case(text))
    {
        if kind == PERF_TYPE_SOFTWARE || cores.len() < 2 {
            return Ok((name, vec![Code::anywhere(kind, config)]));
        }
        // The upper half of a common event's number chooses the PMU.
        let on_core = |pmu| Code {
            kind,
            ..raw(pmu, config | u64::from(pmu.code().kind) << 32)
        };
        return Ok((name, cores.iter().map(on_core).collect()));
    }
    if let Some(name) = names::by_vendor().find(|name| name.eq_ignore_ascii_case(text)) {
        let codes = cores
            .iter()
            .filter_map(|pmu| Some(raw(pmu, names::vendor_number(name, &pmu.name, machine)?)));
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
    } else if let Some((group, name)) = text.split_once(':').filter(|_| !text.contains('/')) {
        let id = machine.tracepoint(group, name).ok_or_else(|| {
            format!("{name} is not the modifiers u, k or p, and /sys/kernel/tracing has no such tracepoint that this user may read")
        })?;
        vec![Code::anywhere(PERF_TYPE_TRACEPOINT, id)]
    } else {
        of_pmus(text, machine)?
    };
    Ok((text.into(), codes))
}

/// `PMU/TERMS/`, or the bare name of an event in sysfs.
fn of_pmus(text: &str, machine: &Machine) -> Result<Vec<Code>, Option<String>> {
    let mut pmus = machine.pmus();
    let all = pmus
        .iter()
        .map(|pmu| pmu.name.as_str())
        .collect::<Vec<_>>()
        .join(", ");
    let (named, terms) = text.split_once('/').map_or((None, text), |(pmu, terms)| {
        (Some(pmu), terms.trim_end_matches('/'))
    });
    pmus.retain(|pmu| match named {
        Some(name) => pmu.name == name,
        None => pmu
            .event_names()
            .iter()
            .any(|name| name.eq_ignore_ascii_case(text)),
    });
    match pmus.first() {
        None => {
            Err(named.map(|name| format!("there is no PMU named {name}. This machine has {all}")))
        }
        Some(pmu) if pmu.is_uncore() => Err(Some(format!(
            "{} counts for a whole socket, not for a thread",
            pmu.name
        ))),
        Some(_) => pmus
            .iter()
            .map(|pmu| pmu.encode(terms).map_err(Some))
            .collect(),
    }
}
