//! Runs jobs on all cores, and takes their results in the jobs' order.

use std::collections::BTreeMap;
use std::sync::Mutex;

use rayon::prelude::*;

/// Results that wait for an earlier job's result.
struct ReorderBuffer<R, F> {
    waiting: BTreeMap<usize, R>,
    /// The index of the job whose result is to be taken next.
    next: usize,
    take: F,
}

/// Calls `run` for each job in parallel, and `take` for each result in order, so that the outcome does
/// not depend on the number of cores. Jobs start in order, so few results wait in memory.
pub fn run_in_order<J: Sync, R: Send>(
    jobs: &[J],
    run: impl Fn(&J) -> R + Sync,
    mut take: impl FnMut(&J, R) + Send,
) {
    // A single job is not worth starting threads for.
    if let [job] = jobs {
        return take(job, run(job));
    }
    let queue = Mutex::new(ReorderBuffer {
        waiting: BTreeMap::new(),
        next: 0,
        take,
    });
    jobs.iter()
        .enumerate()
        .par_bridge()
        .for_each(|(index, job)| {
            let result = run(job);
            let queue = &mut *queue.lock().expect("no panic holds the lock");
            queue.waiting.insert(index, result);
            while let Some(result) = queue.waiting.remove(&queue.next) {
                (queue.take)(&jobs[queue.next], result);
                queue.next += 1;
            }
        });
}
