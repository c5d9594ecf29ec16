//! Follows processes and threads through fork, exec, rename and mmap.
//!
//! The live sampler and the importers both keep their tasks in a [`TaskTable`]. The table holds what
//! is needed to record a sample: the process's address space, and the thread's track.
//!
//! When a task ends is left to the caller. The sampler removes a thread at `PERF_RECORD_EXIT`. An
//! importer keeps the thread, because a `perf.data` file can have samples after that record.

use std::hash::Hash;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use taillight_recording::{Clock, ThreadId, Track};

use crate::address_space::{AddressSpace, MapRequest};
use crate::builder::RecordingBuilder;
use crate::modules::ModuleFiles;
use crate::producer::Producer;
use crate::tasks::{ProcessEntry, TaskRegistry};

/// A thread that is named this soon after its start counts as having had that name all along.
const NAMING_NS: u64 = 20_000_000;

/// The kernel's numbers for a thread. As a table's key, it lets two processes use one tid, which
/// happens in imported traces that span pid namespaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PidTid {
    pub pid: u32,
    pub tid: u32,
}

/// A table's key where a tid alone identifies a thread, as it does in a live recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tid(pub u32);

impl From<PidTid> for Tid {
    fn from(task: PidTid) -> Self {
        Self(task.tid)
    }
}

/// A process in a [`TaskTable`].
pub struct LiveProcess {
    /// The process's id and definition in the recording.
    pub entry: Arc<ProcessEntry>,
    pub space: AddressSpace,
    /// Whether the table saw the `exec` that started this program.
    pub began_with_exec: bool,
    tids: FxHashSet<u32>,
}

impl LiveProcess {
    /// The tids of the process's threads that are in the table.
    pub fn tids(&self) -> &FxHashSet<u32> {
        &self.tids
    }
}

/// A thread in a [`TaskTable`].
pub struct LiveThread<Data> {
    pub id: ThreadId,
    pub task: PidTid,
    /// The thread's `comm`.
    pub name: Vec<u8>,
    /// When the thread started, while it still has the name of the thread that started it.
    inherited_name_ns: Option<u64>,
    /// The samples and scheduler states that have not been written yet.
    pub track: Track,
    /// Whatever else the table's owner keeps for each thread.
    pub data: Data,
}

/// The processes and threads that exist at the time of the latest record.
///
/// `Key` is [`Tid`] or [`PidTid`]. Every thread's process is in the table.
pub struct TaskTable<Key, Data> {
    builder: Arc<RecordingBuilder>,
    registry: Arc<TaskRegistry>,
    files: Arc<ModuleFiles>,
    /// By pid.
    processes: FxHashMap<u32, LiveProcess>,
    threads: FxHashMap<Key, LiveThread<Data>>,
}

impl<Key: From<PidTid> + Eq + Hash, Data: Default> TaskTable<Key, Data> {
    pub fn new(
        builder: Arc<RecordingBuilder>,
        registry: Arc<TaskRegistry>,
        files: Arc<ModuleFiles>,
    ) -> Self {
        Self {
            builder,
            registry,
            files,
            processes: FxHashMap::default(),
            threads: FxHashMap::default(),
        }
    }

    /// The cache through which mapped files are opened.
    pub fn files(&self) -> &ModuleFiles {
        &self.files
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.processes.keys().copied()
    }

    pub fn process(&self, pid: u32) -> Option<&LiveProcess> {
        self.processes.get(&pid)
    }

    pub fn process_mut(&mut self, pid: u32) -> Option<&mut LiveProcess> {
        self.processes.get_mut(&pid)
    }

    pub fn thread(&self, key: Key) -> Option<&LiveThread<Data>> {
        self.threads.get(&key)
    }

    pub fn thread_mut(&mut self, key: Key) -> Option<&mut LiveThread<Data>> {
        self.threads.get_mut(&key)
    }

    pub fn threads(&self) -> impl Iterator<Item = &LiveThread<Data>> {
        self.threads.values()
    }

    pub fn threads_mut(&mut self) -> impl Iterator<Item = &mut LiveThread<Data>> {
        self.threads.values_mut()
    }

    /// Adds a process with no threads, in place of any process that has `pid`.
    pub fn add_process(
        &mut self,
        pid: u32,
        command: Vec<String>,
        space: AddressSpace,
        time: u64,
    ) -> &mut LiveProcess {
        self.remove_process(pid);
        let entry = self.registry.process(Producer::Sampler, pid, command, time);
        self.processes.entry(pid).or_insert(LiveProcess {
            entry,
            space,
            began_with_exec: false,
            tids: FxHashSet::default(),
        })
    }

    /// The process that has `pid`. An unknown process is added, with no command and no mappings.
    pub fn process_or_add(&mut self, pid: u32, time: u64) -> &mut LiveProcess {
        if !self.processes.contains_key(&pid) {
            return self.add_process(pid, Vec::new(), AddressSpace::default(), time);
        }
        self.process_mut(pid).expect("the pid is in the table")
    }

    /// The thread `task`. An unknown thread is added, with no name.
    pub fn thread_or_add(&mut self, task: PidTid, time: u64) -> &mut LiveThread<Data> {
        if !self.threads.contains_key(&task.into()) {
            let process = self.process_or_add(task.pid, time);
            process.tids.insert(task.tid);
            let id = process.entry.thread(Producer::Sampler, task.tid, time);
            let thread = LiveThread {
                id,
                task,
                name: Vec::new(),
                inherited_name_ns: None,
                track: Track::of_samples(id),
                data: Data::default(),
            };
            self.threads.insert(task.into(), thread);
        }
        self.thread_mut(task.into())
            .expect("the thread is in the table")
    }

    /// Handles `fork` and `clone`. The child gets the parent thread's name. A child that is a new
    /// process also gets the parent's command and rank, and a copy of the parent's address space.
    ///
    /// Does nothing if the parent's process is unknown.
    pub fn fork(&mut self, parent: PidTid, child: PidTid, time: u64) {
        let Some(parent_process) = self.processes.get(&parent.pid) else {
            return;
        };
        let name = match self.thread(parent.into()) {
            Some(parent_thread) => parent_thread.name.clone(),
            None => Vec::new(),
        };
        if child.pid != parent.pid {
            let command = parent_process.entry.command();
            let space = parent_process.space.clone();
            let rank = parent_process.entry.rank();
            let process = self.add_process(child.pid, command, space, time);
            if let Some(rank) = rank {
                process.entry.set_rank(rank);
            }
        }
        self.thread_or_add(child, time);
        self.rename(child.into(), &name, time);
        self.thread_or_add(child, time).inherited_name_ns = Some(time);
    }

    /// Handles `exec`. The pid becomes a new process, with no mappings and one thread called `name`.
    pub fn exec(&mut self, task: PidTid, name: &[u8], command: Vec<String>, time: u64) {
        let process = self.add_process(task.pid, command, AddressSpace::default(), time);
        process.began_with_exec = true;
        self.thread_or_add(task, time);
        self.rename(task.into(), name, time);
    }

    /// Handles a change of a thread's `comm`. Does nothing if the thread is unknown.
    pub fn rename(&mut self, key: Key, name: &[u8], time: u64) {
        if let Some(thread) = self.threads.get_mut(&key)
            && thread.name != name
        {
            thread.name = name.into();
            let PidTid { pid, tid } = thread.task;
            let entry = &self.processes[&pid].entry;
            let started_ns = thread.inherited_name_ns.take();
            let is_first_name = started_ns.is_some_and(|ns| time.saturating_sub(ns) < NAMING_NS);
            entry.rename_from(
                Producer::Sampler,
                tid,
                name,
                (!is_first_name).then_some(time),
            );
        }
    }

    /// Handles an `mmap` of code. Does nothing if the process is unknown.
    pub fn map(&mut self, request: MapRequest) {
        if let Some(process) = self.processes.get_mut(&request.pid) {
            process.space.map(request, &self.files);
        }
    }

    /// Writes a thread's pending events, and removes the thread. Its process stays.
    pub fn remove_thread(&mut self, key: Key) -> Option<LiveThread<Data>> {
        let mut thread = self.threads.remove(&key)?;
        self.builder
            .write(&mut thread.track, &Clock::NANOSECONDS, []);
        if let Some(process) = self.processes.get_mut(&thread.task.pid) {
            process.tids.remove(&thread.task.tid);
        }
        Some(thread)
    }

    /// Writes the pending events of a process's threads, and removes the threads and the process.
    pub fn remove_process(&mut self, pid: u32) -> Option<LiveProcess> {
        let mut process = self.processes.remove(&pid)?;
        for tid in process.tids.drain() {
            self.remove_thread(PidTid { pid, tid }.into());
        }
        Some(process)
    }
}

#[cfg(test)]
mod tests {
    use taillight_recording::{Event, Run, Ticks};

    use super::*;

    const MAIN: PidTid = PidTid { pid: 10, tid: 10 };
    const WORKER: PidTid = PidTid { pid: 10, tid: 11 };
    const CHILD: PidTid = PidTid { pid: 20, tid: 20 };

    type Table = TaskTable<PidTid, ()>;

    /// A table in which `MAIN` runs `server --fast`, with code at 0x1000.
    fn table() -> Table {
        let file = tempfile::tempfile().unwrap();
        let builder = Arc::new(RecordingBuilder::for_file(file, &Run::default()).unwrap());
        let registry = TaskRegistry::new(builder.clone());
        let mut table = Table::new(builder, registry, Arc::default());
        table.exec(MAIN, b"server", vec!["server".into(), "--fast".into()], 0);
        map_page(&mut table, MAIN.pid, 0x1000);
        table
    }

    fn map_page(table: &mut Table, pid: u32, start: u64) {
        table.map(MapRequest {
            pid,
            addresses: start..start + 0x1000,
            offset: 0,
            path: b"//anon",
            build_id: &[],
        });
    }

    fn is_mapped(table: &Table, pid: u32, address: u64) -> bool {
        table.process(pid).unwrap().space.find(address).is_some()
    }

    #[test]
    fn a_new_thread_inherits_its_parents_name_and_joins_the_process() {
        let mut table = table();
        table.fork(MAIN, WORKER, 1);
        assert_eq!(table.thread(WORKER).unwrap().name, b"server");
        assert_eq!(table.pids().count(), 1);
        assert_eq!(table.process(MAIN.pid).unwrap().tids().len(), 2);

        table.rename(WORKER, b"worker", 2);
        assert_eq!(table.thread(WORKER).unwrap().name, b"worker");
        assert_eq!(table.thread(MAIN).unwrap().name, b"server");
    }

    #[test]
    fn a_child_process_inherits_the_command_and_a_copy_of_the_mappings() {
        let mut table = table();
        table.fork(MAIN, CHILD, 1);
        map_page(&mut table, CHILD.pid, 0x5000);

        let child = table.process(CHILD.pid).unwrap();
        assert_eq!(child.entry.command(), ["server", "--fast"]);
        assert!(!child.began_with_exec);
        assert!(is_mapped(&table, CHILD.pid, 0x1000));
        assert!(is_mapped(&table, CHILD.pid, 0x5000));
        assert!(!is_mapped(&table, MAIN.pid, 0x5000));
    }

    #[test]
    fn exec_drops_the_mappings_and_the_other_threads() {
        let mut table = table();
        table.fork(MAIN, WORKER, 1);
        let old_process = table.process(MAIN.pid).unwrap().entry.id;
        let old_thread = table.thread(MAIN).unwrap().id;

        table.exec(MAIN, b"sh", vec!["sh".into()], 2);
        assert_ne!(table.process(MAIN.pid).unwrap().entry.id, old_process);
        assert_ne!(table.thread(MAIN).unwrap().id, old_thread);
        assert!(table.thread(WORKER).is_none());
        assert!(!is_mapped(&table, MAIN.pid, 0x1000));
    }

    #[test]
    fn a_reused_pid_keeps_nothing_of_the_old_process() {
        let mut table = table();
        table.fork(MAIN, CHILD, 1);
        map_page(&mut table, CHILD.pid, 0x5000);
        let old_thread = table.thread(CHILD).unwrap().id;

        table.fork(MAIN, CHILD, 2);
        assert_ne!(table.thread(CHILD).unwrap().id, old_thread);
        assert!(!is_mapped(&table, CHILD.pid, 0x5000));
    }

    #[test]
    fn records_about_unknown_tasks_add_nothing() {
        let mut table = table();
        table.fork(CHILD, PidTid { pid: 30, tid: 30 }, 1);
        table.rename(CHILD, b"unknown", 2);
        map_page(&mut table, CHILD.pid, 0x5000);
        assert_eq!(table.pids().collect::<Vec<_>>(), [MAIN.pid]);
    }

    #[test]
    fn two_imported_processes_can_use_one_tid() {
        let mut table = table();
        let other = PidTid { pid: 20, ..MAIN };
        let other_id = table.thread_or_add(other, 1).id;
        assert_ne!(table.thread(MAIN).unwrap().id, other_id);
    }

    #[test]
    fn removing_a_thread_writes_its_pending_events() {
        let mut table = table();
        let track = &mut table.thread_mut(MAIN).unwrap().track;
        track.push(Ticks(1), Event::FaultEnd);
        assert_eq!(table.remove_thread(MAIN).unwrap().track.pending(), 0);
        assert!(table.process(MAIN.pid).unwrap().tids().is_empty());
    }
}
