//! Puts the records of a perf.data file in order of time.
//!
//! perf writes in rounds, and copies each CPU's buffer once a round, so only one CPU's records are in
//! order. When a round ends, no later record can be older than the newest one of the round before.
//! Everything up to that time can then be sorted and released, as `perf report` does too.

use super::attr::SampleId;

/// When more than this is queued, the older half is released without waiting for the round's end.
const MAX_QUEUED_BYTES: usize = 64 << 20;

/// A kernel record that waits for its turn.
pub struct QueuedRecord {
    pub id: SampleId,
    /// The position of the record's event among the file's events.
    pub attr_index: usize,
    /// A `PERF_RECORD_*` number.
    pub kind: u32,
    /// `PERF_RECORD_MISC_*` flags.
    pub misc: u32,
    pub body: Vec<u8>,
}

impl QueuedRecord {
    fn time(&self) -> u64 {
        self.id.origin.time
    }

    fn memory_bytes(&self) -> usize {
        self.body.len() + size_of::<Self>()
    }
}

/// Takes records in the file's order, and passes them to a `release` callback in order of time.
#[derive(Default)]
pub struct ReorderQueue {
    records: Vec<QueuedRecord>,
    memory_bytes: usize,
    newest_time: u64,
    /// What `newest_time` was when the last round ended.
    newest_time_of_last_round: u64,
}

impl ReorderQueue {
    pub fn push(&mut self, record: QueuedRecord, release: impl FnMut(&QueuedRecord)) {
        self.newest_time = self.newest_time.max(record.time());
        self.memory_bytes += record.memory_bytes();
        self.records.push(record);
        if self.memory_bytes > MAX_QUEUED_BYTES {
            self.records.sort_by_key(QueuedRecord::time);
            let median_time = self.records[self.records.len() / 2].time();
            self.release_until(median_time, release);
        }
    }

    pub fn finish_round(&mut self, release: impl FnMut(&QueuedRecord)) {
        self.release_until(self.newest_time_of_last_round, release);
        self.newest_time_of_last_round = self.newest_time;
    }

    pub fn release_all(&mut self, release: impl FnMut(&QueuedRecord)) {
        self.release_until(u64::MAX, release);
    }

    fn release_until(&mut self, time: u64, mut release: impl FnMut(&QueuedRecord)) {
        self.records.sort_by_key(QueuedRecord::time);
        let count = self.records.partition_point(|record| record.time() <= time);
        for record in self.records.drain(..count) {
            self.memory_bytes -= record.memory_bytes();
            release(&record);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_waits_until_the_next_round_has_ended() {
        let mut queue = ReorderQueue::default();
        let mut round = |times: &[u64]| {
            for &time in times {
                let mut id = SampleId::default();
                id.origin.time = time;
                let record = QueuedRecord {
                    id,
                    attr_index: 0,
                    kind: 0,
                    misc: 0,
                    body: Vec::new(),
                };
                queue.push(record, |_| panic!("the queue is not full"));
            }
            let mut released = Vec::new();
            queue.finish_round(|record| released.push(record.time()));
            released
        };
        assert!(round(&[10, 30]).is_empty());
        assert_eq!(round(&[40, 20]), [10, 20, 30]);
        assert_eq!(round(&[]), [40]);
    }
}
