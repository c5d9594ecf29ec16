//! `--view tree`: the weighted call tree, from calls or from samples. Flame graphs and the exports of
//! stacks walk it too.

use std::cmp::Reverse;
use std::convert::Infallible;

use rustc_hash::FxHashSet;
use serde::Serialize;
use taillight_recording::Layer;

use crate::dataset::Dataset;
use crate::dataset::catalog::Symbol;
use crate::dataset::thread_name::ThreadName;
use crate::dataset::trust::Trust;
use crate::passes::calls::reader::{CallReader, CallsRead};
use crate::passes::calls::tree::{CallTree, DEEPEST, MOST_NODES, Node, Threads};
use crate::passes::samples::profile::SampleProfile;
use crate::passes::shared::SharedPasses;

/// One path of calls. Times without `raw` have the hooks' cost subtracted.
#[derive(Clone, Debug, Serialize)]
pub struct Row<'a> {
    /// Only where each thread has a tree of its own.
    #[serde(flatten)]
    pub thread: Option<&'a ThreadName>,
    /// The outermost function first.
    pub path: &'a [&'a str],
    /// Calls, or the samples in and under the path.
    pub count: u64,
    /// The samples that end at the path.
    #[serde(skip)]
    pub own_count: u64,
    /// Their weight: how many of the sampled event they stand for.
    #[serde(skip)]
    pub own_weight: u64,
    /// The row's fraction of its whole tree.
    pub share: f64,
    /// Times are `None` for samples of an event that is not a clock.
    pub total_ns: Option<u64>,
    pub self_ns: Option<u64>,
    pub raw_total_ns: Option<u64>,
    pub raw_self_ns: Option<u64>,
    pub cpu_ns: Option<u64>,
    /// What rows are ranked by: the raw total, or the weight of the samples.
    #[serde(skip)]
    pub weight: u64,
    /// Whether the path's last function was muted at some time.
    pub muted: bool,
}

/// What a node and all under it add up to.
#[derive(Clone, Default)]
struct Subtree {
    total_ns: u64,
    raw_total_ns: u64,
    /// The heaviest first. Children with no calls and no time are left out.
    children: Vec<u32>,
}

struct ThreadRoot {
    node: u32,
    thread: Option<ThreadName>,
}

/// The whole view: a tree for each layer, or for each layer of each thread.
pub struct Tree<'a> {
    dataset: &'a Dataset,
    nodes: Vec<Node>,
    /// One for each node.
    subtrees: Vec<Subtree>,
    roots: Vec<ThreadRoot>,
    muted: FxHashSet<Symbol>,
    /// Whether weights are nanoseconds.
    pub has_times: bool,
    knows_cpu_time: bool,
    pub is_of_samples: bool,
    /// Whether the counts of samples are in proportion to their weights.
    pub has_equal_weights: bool,
    /// Whether it has sleeps and preemptions besides its samples.
    pub is_of_wall_time: bool,
    pub trust: Trust,
}

fn threads(by_thread: bool) -> Threads {
    if by_thread {
        Threads::Apart
    } else {
        Threads::Together
    }
}

/// The tree of calls, spans and uprobed calls.
pub fn tree(dataset: &Dataset, by_thread: bool) -> Tree<'_> {
    let new_tree = || CallTree::new(threads(by_thread));
    let mut calls = new_tree();
    let read = CallReader::new(dataset).read_all(&mut calls, new_tree);
    Tree::of_calls(dataset, calls, &read)
}

/// The tree of sampled stacks.
pub fn of_samples(dataset: &Dataset, by_thread: bool) -> Tree<'_> {
    Tree::of_profile(&SampleProfile::new(dataset), threads(by_thread))
}

/// What a tree is to be made from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Calls,
    Samples,
    /// Samples, sleeps and preemptions.
    WallTime,
    /// Calls, if there are any. But patches miss inlined functions, the hottest ones and most
    /// libraries, so where those are all there is, enough samples tell more.
    Best,
}

/// The tree of samples, or `None` if `source` calls for the tree of calls.
pub fn of_samples_if_chosen(
    dataset: &Dataset,
    source: Source,
    by_thread: bool,
) -> Option<Tree<'_>> {
    const ENOUGH_SAMPLES: u64 = 50;
    match source {
        Source::Calls => None,
        Source::WallTime => Some(Tree::of_wall_time(
            &SharedPasses::new(dataset),
            threads(by_thread),
        )),
        Source::Best if dataset.has_calls() => {
            let profile = dataset
                .has_only_default_patches()
                .then(|| SampleProfile::new(dataset))?;
            let samples: u64 = profile
                .stacks
                .iter()
                .map(|stack| stack.amount.samples)
                .sum();
            (samples >= ENOUGH_SAMPLES).then(|| Tree::of_profile(&profile, threads(by_thread)))
        }
        Source::Best | Source::Samples => Some(of_samples(dataset, by_thread)),
    }
}

/// A node's self time without the hooks' cost, kept between 0 and its raw self time.
fn self_ns(node: &Node) -> u64 {
    (node.self_ns.round() as u64).min(node.raw_self_ns)
}

/// Totals are sums of self times, so that the tree adds up even where subtraction overshoots.
fn add_up(nodes: &[Node]) -> Vec<Subtree> {
    let mut subtrees = vec![Subtree::default(); nodes.len()];
    // Children come after their parent, so going backwards finishes them first.
    for (index, node) in nodes.iter().enumerate().rev() {
        let mut subtree = std::mem::take(&mut subtrees[index]);
        subtree.children.sort_by_key(|&child| {
            let Subtree {
                total_ns,
                raw_total_ns,
                ..
            } = subtrees[child as usize];
            (Reverse((total_ns, raw_total_ns)), child)
        });
        subtree.total_ns = subtree.total_ns.saturating_add(self_ns(node));
        subtree.raw_total_ns = subtree.raw_total_ns.saturating_add(node.raw_self_ns);
        let is_empty = node.count == 0 && subtree.raw_total_ns == 0 && subtree.children.is_empty();
        if node.depth > 0 && !is_empty {
            let parent = &mut subtrees[node.parent as usize];
            parent.total_ns = parent.total_ns.saturating_add(subtree.total_ns);
            parent.raw_total_ns = parent.raw_total_ns.saturating_add(subtree.raw_total_ns);
            parent.children.push(index as u32);
        }
        subtrees[index] = subtree;
    }
    subtrees
}

impl<'a> Tree<'a> {
    pub(crate) fn of_calls(dataset: &'a Dataset, calls: CallTree, read: &CallsRead) -> Self {
        let thread_name = |number: usize| {
            let thread = &read.threads[number];
            thread.recording.thread_name(thread.thread)
        };
        Self {
            muted: read
                .processes
                .iter()
                .flat_map(|muting| muting.muted_symbols())
                .collect(),
            knows_cpu_time: read.knows_cpu_time(),
            ..Self::new(dataset, calls, thread_name, read.trust(dataset))
        }
    }

    pub(crate) fn of_profile(profile: &SampleProfile<'a>, threads: Threads) -> Self {
        let mut tree = CallTree::new(threads);
        let mut symbols = Vec::new();
        let scale = profile.ns_per_weight.unwrap_or(1.0);
        for (number, thread) in profile.threads.iter().enumerate() {
            tree.select_root(Layer::Call, number);
            let stacks = &thread.recording.stacks;
            // The order in which nodes are added breaks ties between children.
            let mut sampled: Vec<_> = thread.stacks.iter().collect();
            sampled.sort_by_key(|(stack, _)| **stack);
            for (&stack, amount) in sampled {
                symbols.extend(stacks.symbols(stack));
                if !stacks.is_complete(stack) {
                    symbols.push(Symbol::CUT);
                }
                tree.add_samples(
                    symbols.drain(..).rev(),
                    amount.samples,
                    scale * amount.weight,
                );
            }
            tree.add_samples(
                [Symbol::IN_KERNEL].into_iter(),
                thread.unsampled.samples,
                scale * thread.unsampled.weight,
            );
        }
        let thread_name = |number: usize| {
            let thread = &profile.threads[number];
            thread.recording.thread_name(thread.thread)
        };
        Self {
            has_times: profile.ns_per_weight.is_some(),
            has_equal_weights: profile.has_equal_weights(),
            is_of_samples: true,
            ..Self::new(profile.dataset, tree, thread_name, profile.trust())
        }
    }

    pub(crate) fn of_wall_time(passes: &SharedPasses<'a>, threads: Threads) -> Self {
        let profile = passes.samples();
        let thread_name = |number: usize| {
            let thread = &profile.threads[number];
            thread.recording.thread_name(thread.thread)
        };
        let mut trust = profile.trust();
        if !profile
            .threads
            .iter()
            .any(|thread| thread.schedule.is_known)
        {
            trust
                .warnings
                .push("context switches were not recorded, so time off a CPU is missing".into());
        }
        Self {
            is_of_samples: true,
            is_of_wall_time: true,
            ..Self::new(
                passes.dataset,
                super::wall_time::tree(passes, threads),
                thread_name,
                trust,
            )
        }
    }

    fn new(
        dataset: &'a Dataset,
        tree: CallTree,
        thread_name: impl Fn(usize) -> ThreadName,
        mut trust: Trust,
    ) -> Self {
        if tree.has_folded {
            trust.warnings.push(format!(
                "calls over {DEEPEST} deep, or past {MOST_NODES} distinct paths, count as their caller's self time"
            ));
        }
        let roots = tree.roots.iter().map(|root| ThreadRoot {
            node: root.node,
            thread: root.key.thread_number.map(&thread_name),
        });
        Self {
            dataset,
            roots: roots.collect(),
            subtrees: add_up(&tree.nodes),
            nodes: tree.nodes,
            muted: FxHashSet::default(),
            has_times: true,
            knows_cpu_time: false,
            is_of_samples: false,
            has_equal_weights: false,
            is_of_wall_time: false,
            trust,
        }
    }

    /// Calls, spans and uprobed calls cover the same time. This keeps only the tree that covers most.
    pub fn one_layer(mut self) -> Self {
        self.roots
            .sort_by_key(|root| Reverse(self.subtrees[root.node as usize].raw_total_ns));
        self.roots.truncate(1);
        self
    }

    /// The weight of the lightest of the `top` heaviest paths. No child outweighs its parent, so the
    /// paths of at least that weight form a tree.
    pub fn least_weight(&self, top: usize) -> u64 {
        let mut weights = Vec::new();
        let Ok(()) = self.walk(|row| {
            weights.push(row.weight);
            Ok::<_, Infallible>(())
        });
        weights.sort_unstable_by_key(|&weight| Reverse(weight));
        weights.get(top.wrapping_sub(1)).copied().unwrap_or(0)
    }

    fn is_named(&self, node: &Node) -> bool {
        node.depth > 0 && self.dataset.is_named(node.symbol)
    }

    /// Passes on each path, a parent before its children and the heaviest child first.
    ///
    /// If the filter has a name, only the paths that lead to that name or on from it.
    pub fn walk<E>(&self, mut each: impl FnMut(&Row) -> Result<(), E>) -> Result<(), E> {
        let mut leads_to_name: Vec<bool> =
            self.nodes.iter().map(|node| self.is_named(node)).collect();
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if node.depth > 0 {
                leads_to_name[node.parent as usize] |= leads_to_name[index];
            }
        }
        let mut path = Vec::new();
        for root in &self.roots {
            let mut pending = vec![(root.node as usize, false)];
            while let Some((index, is_under_name)) = pending.pop() {
                let node = &self.nodes[index];
                let has_passed_name = is_under_name || self.is_named(node);
                for &child in self.subtrees[index].children.iter().rev() {
                    if has_passed_name || leads_to_name[child as usize] {
                        pending.push((child as usize, has_passed_name));
                    }
                }
                if node.depth > 0 {
                    path.truncate(node.depth as usize - 1);
                    path.push(self.dataset.catalog.name(node.symbol));
                    each(&self.row(root, index, &path))?;
                }
            }
        }
        Ok(())
    }

    fn row<'r>(&self, root: &'r ThreadRoot, index: usize, path: &'r [&'r str]) -> Row<'r> {
        let node = &self.nodes[index];
        let subtree = &self.subtrees[index];
        let children_counts = subtree
            .children
            .iter()
            .map(|&child| self.nodes[child as usize].count);
        let time = |ns| self.has_times.then_some(ns);
        Row {
            thread: root.thread.as_ref(),
            path,
            count: node.count,
            own_count: children_counts.fold(node.count, u64::saturating_sub),
            own_weight: node.raw_self_ns,
            share: subtree.total_ns as f64
                / self.subtrees[root.node as usize].total_ns.max(1) as f64,
            total_ns: time(subtree.total_ns),
            self_ns: time(self_ns(node)),
            raw_total_ns: time(subtree.raw_total_ns),
            raw_self_ns: time(node.raw_self_ns),
            cpu_ns: self
                .knows_cpu_time
                .then(|| subtree.total_ns.saturating_sub(node.off_cpu_ns as u64)),
            weight: subtree.raw_total_ns,
            muted: self.muted.contains(&node.symbol),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use taillight_recording::{Event, HookCost};

    use super::*;
    use crate::timeline::{EXIT, FUNCTIONS, Timeline, enter, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_tree_adds_up_to_the_time_inside_calls(
            steps in prop::collection::vec((0..100_u64, prop::option::of(0..FUNCTIONS)), 1..300),
            call_ps in 0..60_000_u32,
        ) {
            let mut events = vec![(1, Event::Cost(HookCost { call_ps, inside_ps: call_ps / 2 }))];
            let mut now = 1;
            let mut depth = 0_u32;
            let mut inside_ns = 0;
            for &(gap_ns, function) in &steps {
                now += gap_ns;
                inside_ns += if depth > 0 { gap_ns } else { 0 };
                events.push((now, function.map_or(EXIT, enter)));
                depth = if function.is_some() { depth + 1 } else { depth.saturating_sub(1) };
            }
            let dataset = Timeline::of(&events).dataset();
            let tree = tree(&dataset, false);
            let entries = steps.iter().filter(|(_, function)| function.is_some()).count() as u64;
            prop_assert_eq!(tree.subtrees[0].raw_total_ns, inside_ns);
            prop_assert_eq!(tree.nodes.iter().map(|node| node.count).sum::<u64>(), entries);
            for (node, subtree) in tree.nodes.iter().zip(&tree.subtrees) {
                let children_ns: u64 = subtree.children.iter().map(|&child| tree.subtrees[child as usize].total_ns).sum();
                prop_assert_eq!(subtree.total_ns, self_ns(node) + children_ns);
                prop_assert!(subtree.total_ns <= subtree.raw_total_ns);
            }
        }
    }
}
