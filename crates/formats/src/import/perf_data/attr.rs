//! The `perf_event_attr` of one event in a perf.data file, which decides the layout of that event's
//! records. perf_event_open(2) describes the layouts under "MMAP layout".

use std::mem::offset_of;

use perf_event_open_sys::bindings::{self as abi, perf_event_attr};
use taillight_perf::record::{Cursor, Origin, Sample};
use taillight_recording::{Sampler, SamplerId};

const WORD_BYTES: u64 = 8;

/// The fields that may start a sample, in the kernel's order. Each is one word.
const SAMPLE_HEAD_FIELDS: &[abi::perf_event_sample_format] = &[
    abi::PERF_SAMPLE_IDENTIFIER,
    abi::PERF_SAMPLE_IP,
    abi::PERF_SAMPLE_TID,
    abi::PERF_SAMPLE_TIME,
    abi::PERF_SAMPLE_ADDR,
    abi::PERF_SAMPLE_ID,
    abi::PERF_SAMPLE_STREAM_ID,
    abi::PERF_SAMPLE_CPU,
    abi::PERF_SAMPLE_PERIOD,
];

/// The fields of `struct sample_id`, which ends every other record if `sample_id_all` is set.
const SAMPLE_ID_FIELDS: &[abi::perf_event_sample_format] = &[
    abi::PERF_SAMPLE_TID,
    abi::PERF_SAMPLE_TIME,
    abi::PERF_SAMPLE_ID,
    abi::PERF_SAMPLE_STREAM_ID,
    abi::PERF_SAMPLE_CPU,
    abi::PERF_SAMPLE_IDENTIFIER,
];

/// Which event, thread, time and CPU a record is from. Fields that the record lacks are 0 or `None`.
#[derive(Clone, Copy, Default)]
pub struct SampleId {
    pub origin: Origin,
    pub cpu: Option<u32>,
}

/// The parts of a `perf_event_attr` that an import needs, under the kernel's names.
pub struct Attr {
    /// What perf called the event, if the file says.
    pub name: Option<String>,
    event_type: u32,
    config: u64,
    /// A frequency instead, if `freq` is set.
    sample_period: u64,
    sample_type: u64,
    read_format: u64,
    branch_sample_type: u64,
    sample_regs_user: u64,
    exclude_kernel: bool,
    freq: bool,
    sample_id_all: bool,
}

/// The word at `offset`, or 0 if `bytes` ends before it.
pub fn word_at(bytes: &[u8], offset: usize) -> u64 {
    let rest = bytes.get(offset..).unwrap_or_default();
    Cursor(rest).read_u64().unwrap_or(0)
}

impl Attr {
    /// An older perf writes a shorter structure, whose missing fields count as 0.
    pub fn parse(bytes: &[u8]) -> Self {
        let flag_bits = word_at(bytes, offset_of!(perf_event_attr, _bitfield_1));
        let flags = perf_event_attr {
            _bitfield_1: abi::__BindgenBitfieldUnit::new(flag_bits.to_ne_bytes()),
            ..perf_event_attr::default()
        };
        Self {
            name: None,
            event_type: word_at(bytes, offset_of!(perf_event_attr, type_)) as u32,
            config: word_at(bytes, offset_of!(perf_event_attr, config)),
            // The union of `sample_period` and `sample_freq`.
            sample_period: word_at(bytes, offset_of!(perf_event_attr, __bindgen_anon_1)),
            sample_type: word_at(bytes, offset_of!(perf_event_attr, sample_type)),
            read_format: word_at(bytes, offset_of!(perf_event_attr, read_format)),
            branch_sample_type: word_at(bytes, offset_of!(perf_event_attr, branch_sample_type)),
            sample_regs_user: word_at(bytes, offset_of!(perf_event_attr, sample_regs_user)),
            exclude_kernel: flags.exclude_kernel() != 0,
            freq: flags.freq() != 0,
            sample_id_all: flags.sample_id_all() != 0,
        }
    }

    /// Describes the event for a recording.
    pub fn sampler(&self, id: SamplerId) -> Sampler {
        let event = taillight_perf::name_of(self.event_type, self.config_without_pmu())
            .or_else(|| self.name.clone())
            .unwrap_or_else(|| format!("r{:x}", self.config));
        let clocks = [abi::PERF_COUNT_SW_CPU_CLOCK, abi::PERF_COUNT_SW_TASK_CLOCK].map(u64::from);
        Sampler {
            id,
            event,
            is_clock: self.event_type == abi::PERF_TYPE_SOFTWARE && clocks.contains(&self.config),
            sees_kernel: !self.exclude_kernel,
            ..Sampler::default()
        }
    }

    /// On a hybrid processor, the high half of a generic event's config names the kind of core.
    fn config_without_pmu(&self) -> u64 {
        match self.event_type {
            abi::PERF_TYPE_HARDWARE | abi::PERF_TYPE_HW_CACHE => self.config & u64::from(u32::MAX),
            _ => self.config,
        }
    }

    /// Whether the two are one event, on two kinds of core.
    pub fn is_twin_of(&self, other: &Self) -> bool {
        self.event_type == other.event_type
            && self.config != other.config
            && self.config_without_pmu() == other.config_without_pmu()
            && self.exclude_kernel == other.exclude_kernel
    }

    fn has(&self, field: abi::perf_event_sample_format) -> bool {
        self.sample_type & u64::from(field) != 0
    }

    /// Whether a sample stands for a whole group of events, as with `-e '{a,b}:S'`.
    pub fn reads_group(&self) -> bool {
        self.has(abi::PERF_SAMPLE_READ) && self.read_format & u64::from(abi::PERF_FORMAT_GROUP) != 0
    }

    /// The id of the event that wrote a record. Any attr of the file can answer: where the events'
    /// layouts differ, perf sets `PERF_SAMPLE_IDENTIFIER`, whose position is fixed.
    pub fn event_id(&self, kind: u32, body: &[u8]) -> Option<u64> {
        if !self.has(abi::PERF_SAMPLE_IDENTIFIER) {
            return Some(self.sample_id(kind, body)?.origin.id);
        }
        let word = if kind == abi::PERF_RECORD_SAMPLE {
            body.first_chunk()?
        } else {
            body.last_chunk()?
        };
        Some(u64::from_le_bytes(*word))
    }

    /// Reads the start of a sample, or the end of any other record. `None` if `body` is too short.
    pub fn sample_id(&self, kind: u32, body: &[u8]) -> Option<SampleId> {
        let unused = &mut Sample::default();
        if kind == abi::PERF_RECORD_SAMPLE {
            return self.read_words(&mut Cursor(body), SAMPLE_HEAD_FIELDS, unused);
        }
        if !self.sample_id_all {
            return Some(SampleId::default());
        }
        let words = SAMPLE_ID_FIELDS
            .iter()
            .filter(|&&field| self.has(field))
            .count();
        let start = body.len().checked_sub(words * WORD_BYTES as usize)?;
        self.read_words(&mut Cursor(&body[start..]), SAMPLE_ID_FIELDS, unused)
    }

    /// Parses the body of a `PERF_RECORD_SAMPLE` whose header has the flags `misc`.
    /// `None` if `body` is too short.
    pub fn parse_sample<'a>(&self, misc: u32, body: &'a [u8]) -> Option<Sample<'a>> {
        let mut cursor = Cursor(body);
        let mut sample = Sample {
            in_kernel: misc & abi::PERF_RECORD_MISC_CPUMODE_MASK != abi::PERF_RECORD_MISC_USER,
            // The sample's own period replaces this, if it has one.
            weight: if self.freq { 1 } else { self.sample_period },
            ..Sample::default()
        };
        self.read_words(&mut cursor, SAMPLE_HEAD_FIELDS, &mut sample)?;
        if self.has(abi::PERF_SAMPLE_READ) {
            self.skip_counter_values(&mut cursor)?;
        }
        if self.has(abi::PERF_SAMPLE_CALLCHAIN) {
            sample.read_chain(&mut cursor)?;
        }
        if self.has(abi::PERF_SAMPLE_RAW) {
            let size = cursor.read_u32()?;
            cursor.bytes(size.into())?;
        }
        if self.has(abi::PERF_SAMPLE_BRANCH_STACK) {
            self.skip_branch_stack(&mut cursor)?;
        }
        if self.has(abi::PERF_SAMPLE_REGS_USER) && self.has(abi::PERF_SAMPLE_STACK_USER) {
            sample.read_registers(&mut cursor, self.sample_regs_user)?;
            sample.read_stack(&mut cursor)?;
        }
        Some(sample)
    }

    /// Reads a word for each of `fields` that the event has. The address and period go to `sample`.
    fn read_words(
        &self,
        cursor: &mut Cursor,
        fields: &[abi::perf_event_sample_format],
        sample: &mut Sample,
    ) -> Option<SampleId> {
        let mut id = SampleId::default();
        for &field in fields.iter().filter(|&&field| self.has(field)) {
            let word = cursor.read_u64()?;
            match field {
                abi::PERF_SAMPLE_IDENTIFIER | abi::PERF_SAMPLE_ID => id.origin.id = word,
                abi::PERF_SAMPLE_IP => sample.address = word,
                abi::PERF_SAMPLE_TID => {
                    id.origin.pid = word as u32;
                    id.origin.tid = (word >> 32) as u32;
                }
                abi::PERF_SAMPLE_TIME => id.origin.time = word,
                abi::PERF_SAMPLE_CPU => id.cpu = Some(word as u32),
                abi::PERF_SAMPLE_PERIOD => sample.weight = word,
                _ => {}
            }
        }
        Some(id)
    }

    /// Skips a `struct read_format`.
    fn skip_counter_values(&self, cursor: &mut Cursor) -> Option<()> {
        let count_set = |flags: u32| u64::from((self.read_format & u64::from(flags)).count_ones());
        let time_words =
            count_set(abi::PERF_FORMAT_TOTAL_TIME_ENABLED | abi::PERF_FORMAT_TOTAL_TIME_RUNNING);
        let words_per_value = 1 + count_set(abi::PERF_FORMAT_ID | abi::PERF_FORMAT_LOST);
        let values = if self.reads_group() {
            cursor.read_u64()?
        } else {
            1
        };
        cursor.bytes(time_words * WORD_BYTES)?;
        cursor.bytes(values.checked_mul(words_per_value * WORD_BYTES)?)?;
        Some(())
    }

    fn skip_branch_stack(&self, cursor: &mut Cursor) -> Option<()> {
        let has = |flag: u32| self.branch_sample_type & u64::from(flag) != 0;
        let branches = cursor.read_u64()?;
        if has(abi::PERF_SAMPLE_BRANCH_HW_INDEX) {
            cursor.bytes(WORD_BYTES)?;
        }
        let mut bytes_per_branch = size_of::<abi::perf_branch_entry>() as u64;
        if has(abi::PERF_SAMPLE_BRANCH_COUNTERS) {
            bytes_per_branch += WORD_BYTES;
        }
        cursor.bytes(branches.checked_mul(bytes_per_branch)?)?;
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(words: &[u64]) -> Vec<u8> {
        words.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    /// A `cpu-clock` event with a period of 1000, as an old perf would write it.
    fn attr(sample_type: u32, read_format: u32, flags: u64) -> Attr {
        let event_type = abi::PERF_TYPE_SOFTWARE.into();
        Attr::parse(&bytes(&[
            event_type,
            0,
            1000,
            sample_type.into(),
            read_format.into(),
            flags,
        ]))
    }

    #[test]
    fn the_call_chain_is_found_behind_a_groups_counter_values() {
        let attr = attr(
            abi::PERF_SAMPLE_IP | abi::PERF_SAMPLE_READ | abi::PERF_SAMPLE_CALLCHAIN,
            abi::PERF_FORMAT_GROUP | abi::PERF_FORMAT_ID | abi::PERF_FORMAT_TOTAL_TIME_ENABLED,
            0,
        );
        let counters = [2, 500, 10, 1, 20, 2];
        let chain = [3, abi::PERF_CONTEXT_USER, 0x1234, 0x5678];
        let body = bytes(&[&[0x1234], &counters[..], &chain].concat());
        let sample = attr
            .parse_sample(abi::PERF_RECORD_MISC_USER, &body)
            .unwrap();
        assert_eq!(sample.address, 0x1234);
        assert_eq!(sample.weight, 1000);
        assert_eq!(sample.user_frames.as_flattened(), bytes(&[0x1234, 0x5678]));
        assert!(attr.parse_sample(0, &body[..body.len() - 1]).is_none());
    }

    #[test]
    fn cycles_on_two_kinds_of_core_are_one_event() {
        let on_pmu = |pmu: u64, config: u64| {
            Attr::parse(&bytes(&[
                abi::PERF_TYPE_HARDWARE.into(),
                pmu << 32 | config,
            ]))
        };
        assert!(on_pmu(4, 0).is_twin_of(&on_pmu(10, 0)) && !on_pmu(4, 0).is_twin_of(&on_pmu(4, 1)));
        assert_eq!(on_pmu(10, 0).sampler(SamplerId(0)).event, "cycles");
    }

    #[test]
    fn other_records_end_in_a_sample_id_only_with_sample_id_all() {
        const SAMPLE_ID_ALL: u64 = 1 << 18;
        let fields = abi::PERF_SAMPLE_IP | abi::PERF_SAMPLE_TID | abi::PERF_SAMPLE_TIME;
        let body = bytes(&[0xdead, 8 << 32 | 7, 99]);
        let origin = |flags| {
            let id = attr(fields, 0, flags).sample_id(abi::PERF_RECORD_COMM, &body);
            let Origin { pid, tid, time, .. } = id.unwrap().origin;
            (pid, tid, time)
        };
        assert_eq!(origin(SAMPLE_ID_ALL), (7, 8, 99));
        assert_eq!(origin(0), (0, 0, 0));
    }
}
