//! Feeds hand-built chunks to a `FlightBuffer`, and reads back the file that it writes.

use std::fs::File;
use std::ops::ControlFlow;
use std::path::PathBuf;

use taillight_builder::tasks::Producer;
use taillight_recording::{
    Chunk, Clock, Definition, Definitions, End, Event, EventSource, Function, FunctionId, Packer,
    Process, Run, Settings, Snapshot, SnapshotReason, ThreadId, Ticks, TimeRange, Track, Tracks,
    Trigger,
};

use super::buffer::FlightBuffer;
use super::history::{History, memory_bytes};
use super::snapshot_file::{
    MAX_PER_ROUTINE_REASON, MAX_SNAPSHOTS, SNAPSHOTS_AFTER_COMPACTION, SnapshotFile, time_range_of,
};

const MS: u64 = 1_000_000;
const SECOND: u64 = 1000 * MS;
const THREAD: ThreadId = ThreadId(0);
/// The one function, which is named "work".
const WORK: FunctionId = FunctionId(0);
const AMPLE_BYTES: u64 = 1 << 30;

/// A buffer size with room for two chunks of one call each, and not for three.
fn room_for_two_chunks() -> u64 {
    memory_bytes(&Chunks::new().call(SECOND, SECOND + MS)) * 5 / 2
}

/// Packs the chunks of `THREAD`.
struct Chunks {
    track: Track,
    packer: Packer,
}

impl Chunks {
    fn new() -> Self {
        Self {
            track: Track::of_calls(THREAD),
            packer: Packer::new().unwrap(),
        }
    }

    /// The next chunk, which has one call of `WORK`.
    fn call(&mut self, from_ns: u64, to_ns: u64) -> Chunk {
        let enter = Event::Enter {
            function: WORK,
            stack: 0,
        };
        self.track.push(Ticks(from_ns), enter);
        self.track.push(Ticks(to_ns), Event::Exit);
        self.pack()
    }

    fn pack(&mut self) -> Chunk {
        let packed = self.packer.pack(&mut self.track, &Clock::NANOSECONDS, []);
        packed.unwrap().unwrap()
    }
}

/// A flight recording that began at time 0.
struct Flight {
    buffer: FlightBuffer,
    chunks: Chunks,
    path: PathBuf,
    _folder: tempfile::TempDir,
}

/// What a finished flight recording holds.
struct Recorded {
    definitions: Definitions,
    /// When each call in the file began.
    call_starts: Vec<u64>,
    warnings: Vec<String>,
}

impl Flight {
    fn new() -> Self {
        Self::with(AMPLE_BYTES, Vec::new())
    }

    fn with(buffer_bytes: u64, triggers: Vec<Trigger>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("flight.tl");
        let run = Run {
            settings: Settings {
                flight_bytes: Some(buffer_bytes),
                triggers,
                ..Settings::default()
            },
            ..Run::default()
        };
        let file = File::create(&path).unwrap();
        let file = SnapshotFile::new(path.clone(), file, buffer_bytes).unwrap();
        let mut buffer = FlightBuffer::new(file, &run);
        let work = Function {
            id: WORK,
            name: Some("work".into()),
            ..Function::default()
        };
        buffer.define(Definition::Run(run.into())).unwrap();
        buffer.define(Definition::Function(work)).unwrap();
        Self {
            buffer,
            chunks: Chunks::new(),
            path,
            _folder: folder,
        }
    }

    fn call(&mut self, from_ns: u64, to_ns: u64) {
        self.buffer.append(self.chunks.call(from_ns, to_ns));
    }

    /// Makes a call of 1 ms at each of the seconds from 1 to `last`.
    fn call_each_second(&mut self, last: u64) {
        for second in 1..=last {
            self.call(second * SECOND, second * SECOND + MS);
        }
    }

    fn both_reach(&mut self, time_ns: u64) {
        self.buffer.reached(Producer::Tracer, time_ns).unwrap();
        self.buffer.reached(Producer::Sampler, time_ns).unwrap();
    }

    fn command_dies(&mut self, signal: &str, ended_ns: u64) {
        let end = End {
            ended_ns,
            signal: Some(signal.into()),
            ..End::default()
        };
        self.buffer.define(Definition::End(end)).unwrap();
    }

    /// How many snapshots a reader would find if the recorder were killed now.
    fn snapshots_on_disk(&self) -> usize {
        let source = EventSource::open(&self.path).unwrap();
        source.definitions.snapshots.len()
    }

    fn finish(self) -> Recorded {
        let summary = self.buffer.finish().unwrap();
        let source = EventSource::open(&self.path).unwrap();
        let mut call_starts = Vec::new();
        source.read(
            &[THREAD],
            Tracks::Calls,
            TimeRange::ALL,
            |_, time, event| {
                if let Event::Enter { .. } = event {
                    call_starts.push(time);
                }
                ControlFlow::Continue(())
            },
        );
        assert_eq!(summary.snapshots, Some(source.definitions.snapshots.len()));
        assert_eq!(summary.bytes, self.path.metadata().unwrap().len());
        // A reader adds a warning of its own if the file is damaged.
        assert_eq!(source.warnings().len(), summary.warnings.len());
        Recorded {
            definitions: source.definitions,
            call_starts,
            warnings: summary.warnings,
        }
    }
}

impl Recorded {
    fn ranges(&self) -> Vec<TimeRange> {
        let snapshots = &self.definitions.snapshots;
        snapshots.iter().map(time_range_of).collect()
    }

    #[track_caller]
    fn only_snapshot(&self) -> &Snapshot {
        assert_eq!(self.definitions.snapshots.len(), 1);
        &self.definitions.snapshots[0]
    }

    #[track_caller]
    fn assert_warns(&self, part: &str) {
        let warnings = &self.warnings;
        assert!(
            warnings.iter().any(|text| text.contains(part)),
            "{warnings:?}"
        );
    }
}

fn range(from: u64, to: u64) -> TimeRange {
    TimeRange { from, to }
}

fn snapshot(reason: SnapshotReason, from_ns: u64, to_ns: u64) -> Snapshot {
    Snapshot {
        from_ns,
        to_ns,
        reason,
        time_ns: from_ns,
        ..Snapshot::default()
    }
}

fn slow(from_ns: u64, to_ns: u64, duration_ns: u64) -> Snapshot {
    Snapshot {
        duration_ns: Some(duration_ns),
        ..snapshot(SnapshotReason::Slow, from_ns, to_ns)
    }
}

fn trigger(name: &str, over_ns: u64) -> Vec<Trigger> {
    let name = name.into();
    vec![Trigger { name, over_ns }]
}

/// The recording that results from requesting `snapshots` before any of them can be saved.
fn request_together(snapshots: impl IntoIterator<Item = Snapshot>) -> Recorded {
    let mut flight = Flight::new();
    for snapshot in snapshots {
        flight.buffer.request_snapshot(snapshot);
    }
    flight.finish()
}

// Eviction

#[test]
fn a_full_history_evicts_its_oldest_chunk_and_no_sooner() {
    let mut chunks = Chunks::new();
    let [first, second, third] = [10, 20, 30].map(|time| chunks.call(time, time + 1));
    let mut history = History::new(memory_bytes(&first) + memory_bytes(&second), 5);
    history.push(first);
    history.push(second);
    assert_eq!(history.complete_from_ns(), 5);
    history.push(third);
    assert_eq!(history.complete_from_ns(), 11);
    let held = history.chunks_touching(TimeRange::ALL);
    let held: Vec<_> = held.map(|held| held.chunk.time_range()).collect();
    assert_eq!(held, [range(20, 21), range(30, 31)]);
}

#[test]
fn evicting_a_chunk_that_arrived_late_does_not_bring_evicted_time_back() {
    let mut history = History::new(0, 0);
    history.push(Chunks::new().call(50, 60));
    history.push(Chunks::new().call(10, 20));
    assert_eq!(history.complete_from_ns(), 60);
}

#[test]
fn a_snapshot_starts_where_the_evicted_events_end() {
    let mut flight = Flight::with(room_for_two_chunks(), Vec::new());
    flight.call_each_second(5);
    let everything = snapshot(SnapshotReason::Signal, 0, 6 * SECOND);
    flight.buffer.request_snapshot(everything);
    let recorded = flight.finish();
    assert_eq!(recorded.ranges(), [range(3 * SECOND + MS, 6 * SECOND)]);
    assert_eq!(recorded.call_starts, [4 * SECOND, 5 * SECOND]);
    assert!(recorded.warnings.is_empty());
}

#[test]
fn a_slow_call_whose_start_was_evicted_marks_the_recording_incomplete() {
    let mut flight = Flight::with(room_for_two_chunks(), Vec::new());
    flight.call_each_second(5);
    let evicted = slow(2 * SECOND, 6 * SECOND, 4 * SECOND);
    flight.buffer.request_snapshot(evicted);
    let recorded = flight.finish();
    recorded.assert_warns("Raise --flight");
    assert!(recorded.definitions.warnings[0].incomplete);
}

// Merging

#[test]
fn overlapping_snapshots_merge_and_describe_the_slowest_cause() {
    let recorded = request_together([slow(100, 200, 5), slow(150, 300, 9), slow(50, 120, 7)]);
    let expected = Snapshot {
        time_ns: 150,
        ..slow(50, 300, 9)
    };
    assert_eq!(recorded.only_snapshot(), &expected);
}

#[test]
fn snapshots_that_are_apart_or_differ_in_reason_do_not_merge() {
    let asked = snapshot(SnapshotReason::Asked, 350, 450);
    let recorded = request_together([slow(100, 200, 1), slow(300, 400, 1), asked]);
    let expected = [range(100, 200), range(300, 400), range(350, 450)];
    assert_eq!(recorded.ranges(), expected);
}

#[test]
fn a_run_of_slow_calls_is_cut_into_snapshots_of_a_second() {
    let halves = (0..4).map(|half| slow(half * 500 * MS, (half + 1) * 500 * MS, 1));
    let expected = [range(0, SECOND), range(SECOND, 2 * SECOND)];
    assert_eq!(request_together(halves).ranges(), expected);
}

#[test]
fn a_long_snapshot_absorbs_one_within_it_and_does_not_grow() {
    let long = slow(0, 2 * SECOND, 9);
    let within = slow(SECOND, SECOND + MS, 1);
    let beyond = slow(2 * SECOND, 2 * SECOND + MS, 1);
    let expected = [time_range_of(&long), time_range_of(&beyond)];
    assert_eq!(request_together([long, within, beyond]).ranges(), expected);
}

#[test]
fn snapshots_that_the_program_asks_for_merge_up_to_four_seconds() {
    let asked = |second| {
        snapshot(
            SnapshotReason::Asked,
            second * SECOND,
            (second + 1) * SECOND,
        )
    };
    let expected = [range(0, 4 * SECOND), range(4 * SECOND, 5 * SECOND)];
    assert_eq!(request_together((0..5).map(asked)).ranges(), expected);
}

#[test]
fn a_chunk_in_two_snapshots_is_written_once() {
    let mut flight = Flight::new();
    flight.call(100, 200);
    flight.buffer.request_snapshot(slow(90, 110, 1));
    flight.buffer.request_snapshot(slow(190, 210, 1));
    let recorded = flight.finish();
    assert_eq!(recorded.ranges().len(), 2);
    assert_eq!(recorded.call_starts, [100]);
}

// Triggers

#[test]
fn only_a_call_over_its_trigger_is_saved_and_the_histogram_has_all() {
    let mut flight = Flight::with(AMPLE_BYTES, trigger("work", 2 * MS));
    flight.call(10 * SECOND, 10 * SECOND + 2 * MS);
    flight.call(20 * SECOND, 20 * SECOND + 3 * MS);
    flight.call(30 * SECOND, 30 * SECOND + MS);
    let recorded = flight.finish();
    let snapshot = recorded.only_snapshot();
    assert_eq!(snapshot.reason, SnapshotReason::Slow);
    assert_eq!(snapshot.name.as_deref(), Some("work"));
    assert_eq!(snapshot.duration_ns, Some(3 * MS));
    assert_eq!(recorded.call_starts, [20 * SECOND]);
    let histogram = &recorded.definitions.histograms[&WORK];
    assert_eq!([histogram.min_ns, histogram.max_ns], [MS, 3 * MS]);
}

#[test]
fn a_histogram_is_named_even_if_nothing_was_saved() {
    let mut flight = Flight::with(AMPLE_BYTES, trigger("work", SECOND));
    flight.call_each_second(3);
    let recorded = flight.finish();
    assert!(recorded.ranges().is_empty() && recorded.call_starts.is_empty());
    assert!(recorded.definitions.histograms.contains_key(&WORK));
    assert!(recorded.definitions.functions.contains_key(&WORK));
}

#[test]
fn a_trigger_probe_saves_the_second_before_it() {
    let mut flight = Flight::new();
    flight.call_each_second(3);
    let fired = Ticks(3 * SECOND + 500 * MS);
    flight.chunks.track.push(fired, Event::Trigger(WORK));
    flight.buffer.append(flight.chunks.pack());
    let recorded = flight.finish();
    assert_eq!(recorded.only_snapshot().reason, SnapshotReason::Asked);
    assert_eq!(recorded.call_starts, [3 * SECOND]);
}

#[test]
fn a_misspelt_trigger_gets_a_warning_with_the_near_name() {
    let mut flight = Flight::with(AMPLE_BYTES, trigger("worke", MS));
    flight.call_each_second(1);
    let warning = "named worke, so its --trigger could not fire. Near names: work";
    flight.finish().assert_warns(warning);
}

#[test]
fn a_snapshot_waits_until_both_producers_have_passed_its_end() {
    let mut flight = Flight::new();
    let early = slow(SECOND, 3 * SECOND, 1);
    flight.buffer.request_snapshot(early);
    flight.both_reach(SECOND);
    flight.buffer.reached(Producer::Tracer, 9 * SECOND).unwrap();
    assert_eq!(flight.snapshots_on_disk(), 0);
    flight.call(2 * SECOND, 2 * SECOND + MS);
    flight
        .buffer
        .reached(Producer::Sampler, 3 * SECOND)
        .unwrap();
    assert_eq!(flight.snapshots_on_disk(), 1);
    assert_eq!(flight.finish().call_starts, [2 * SECOND]);
}

// Crashes

#[test]
fn a_crash_saves_the_whole_history_up_to_the_end() {
    let mut flight = Flight::new();
    flight.call_each_second(3);
    flight.command_dies("SIGSEGV", 9 * SECOND);
    let recorded = flight.finish();
    let snapshot = recorded.only_snapshot();
    assert_eq!(snapshot.reason, SnapshotReason::Crash);
    assert_eq!(snapshot.name.as_deref(), Some("SIGSEGV"));
    assert_eq!(recorded.ranges(), [range(0, 9 * SECOND)]);
    assert_eq!(recorded.call_starts, [SECOND, 2 * SECOND, 3 * SECOND]);
}

#[test]
fn a_signal_that_asks_the_command_to_end_is_no_crash() {
    for signal in ["SIGINT", "SIGTERM", "SIGHUP"] {
        let mut flight = Flight::new();
        flight.call_each_second(1);
        flight.command_dies(signal, 2 * SECOND);
        assert_eq!(flight.finish().ranges(), [], "{signal}");
    }
}

#[test]
fn a_process_that_is_cut_short_saves_its_last_second_and_a_clean_exit_does_not() {
    let mut flight = Flight::new();
    flight.call_each_second(3);
    let clean = Process {
        pid: 41,
        ended_ns: Some(SECOND + 500 * MS),
        ..Process::default()
    };
    let cut_short = Process {
        pid: 42,
        ended_ns: Some(3 * SECOND + 500 * MS),
        cut_short: true,
        ..Process::default()
    };
    for process in [clean, cut_short] {
        flight.buffer.define(Definition::Process(process)).unwrap();
    }
    let recorded = flight.finish();
    assert_eq!(recorded.only_snapshot().name.as_deref(), Some("pid 42"));
    assert_eq!(recorded.call_starts, [3 * SECOND]);
}

// Compaction

impl Flight {
    /// Makes a call at `time_ns`, and saves a snapshot of it that claims `duration_ns`.
    fn save_slow_call(&mut self, time_ns: u64, duration_ns: u64) {
        self.call(time_ns, time_ns);
        self.save(slow(time_ns, time_ns, duration_ns));
    }

    fn save(&mut self, snapshot: Snapshot) {
        let to_ns = snapshot.to_ns;
        self.buffer.request_snapshot(snapshot);
        self.both_reach(to_ns);
    }
}

#[test]
fn a_full_file_keeps_the_slowest_snapshots_with_their_events() {
    const CALLS: u64 = 3000;
    // A permutation of 1..=CALLS, since CALLS + 1 is prime.
    let duration_at = |time: u64| time * 7919 % (CALLS + 1);
    let mut flight = Flight::new();
    for time in 1..=CALLS {
        flight.save_slow_call(time, duration_at(time));
    }
    let recorded = flight.finish();

    let starts: Vec<_> = recorded.ranges().iter().map(|range| range.from).collect();
    assert!(starts.len() <= MAX_SNAPSHOTS);
    assert_eq!(recorded.call_starts, starts);
    for time in 1..=CALLS {
        if duration_at(time) > CALLS - SNAPSHOTS_AFTER_COMPACTION as u64 {
            assert!(starts.contains(&time), "{time}");
        }
    }
    let dropped = CALLS as usize - starts.len();
    recorded.assert_warns(&format!("{dropped} windows were left out"));
}

#[test]
fn a_later_snapshot_restores_a_chunk_that_compaction_dropped_and_repeats_none() {
    let last = MAX_SNAPSHOTS as u64 + 1;
    let mut flight = Flight::new();
    for time in 1..=last {
        flight.save_slow_call(time, time);
    }
    assert_eq!(flight.snapshots_on_disk(), SNAPSHOTS_AFTER_COMPACTION);
    flight.command_dies("SIGABRT", last);
    assert_eq!(flight.finish().call_starts, Vec::from_iter(1..=last));
}

#[test]
fn compaction_keeps_a_requested_snapshot_over_any_slow_call() {
    let mut flight = Flight::new();
    flight.call(1, 1);
    flight.save(snapshot(SnapshotReason::Signal, 1, 1));
    for time in 2..=MAX_SNAPSHOTS as u64 + 1 {
        flight.save_slow_call(time, SECOND + time);
    }
    let recorded = flight.finish();
    assert_eq!(recorded.ranges().len(), SNAPSHOTS_AFTER_COMPACTION);
    assert_eq!(recorded.call_starts[0], 1);
}

#[test]
fn a_program_that_triggers_all_the_time_leaves_room_for_slow_calls() {
    let mut flight = Flight::new();
    for time in 1..=MAX_PER_ROUTINE_REASON as u64 + 20 {
        flight.save(snapshot(SnapshotReason::Asked, time, time));
    }
    flight.save_slow_call(MS, 1);
    let recorded = flight.finish();
    assert_eq!(recorded.ranges().len(), MAX_PER_ROUTINE_REASON + 1);
    assert_eq!(recorded.call_starts, [MS]);
    recorded.assert_warns("20 windows were left out");
}
