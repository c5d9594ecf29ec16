//! The weighted call tree, from calls or from samples.

use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use crate::passes::pairing::{Call, Observer, Stall};
use crate::passes::sample_profile::{Amount, SampleProfile};
use crate::{Dataset, Symbol, ThreadName, Trust};

/// Deeper calls, and calls past this many distinct paths, count as their caller's self time.
const DEEPEST: u32 = 512;
const MOST_NODES: usize = 1 << 20;

#[derive(Clone, Debug, Serialize)]
pub struct Row<'a> {
    #[serde(flatten)]
    pub thread: Option<&'a ThreadName>,
    /// Root first.
    pub path: &'a [&'a str],
    /// Calls, or the samples in and under it.
    pub count: u64,
    /// The samples in it alone.
    #[serde(skip)]
    pub own_count: u64,
    /// Of its whole tree.
    pub share: f64,
    /// Times are `None` for samples of an event that is not a clock.
    pub total_ns: Option<u64>,
    pub self_ns: Option<u64>,
    pub raw_total_ns: Option<u64>,
    pub raw_self_ns: Option<u64>,
    pub cpu_ns: Option<u64>,
    /// What rows are ranked by.
    #[serde(skip)]
    pub weight: u64,
    pub muted: bool,
}

#[derive(Clone, Default)]
struct Node {
    parent: u32,
    depth: u32,
    symbol: Symbol,
    count: u64,
    self_ns: f64,
    raw_self_ns: u64,
    total_ns: u64,
    raw_total_ns: u64,
    off_ns: f64,
    children: Vec<u32>,
}

/// Nodes come after their parents. A root, which stands for a thread or for all, has depth 0.
#[derive(Default)]
struct Builder {
    nodes: Vec<Node>,
    edges: FxHashMap<(u32, Symbol), u32>,
    root: u32,
    folded: bool,
}

#[derive(Clone, Copy)]
struct Frame {
    node: u32,
    folded: bool,
}

impl Builder {
    fn plant(&mut self) -> u32 {
        self.root = self.nodes.len() as u32;
        self.nodes.push(Node::default());
        self.root
    }

    fn add_samples(&mut self, root_first: impl Iterator<Item = Symbol>, amount: Amount) {
        let mut frame = Frame {
            node: self.root,
            folded: false,
        };
        for symbol in root_first {
            frame = self.enter(symbol, Some(&frame));
            let count = &mut self.nodes[frame.node as usize].count;
            *count = count.saturating_add(if frame.folded { 0 } else { amount.samples });
        }
        let node = &mut self.nodes[frame.node as usize];
        (node.self_ns, node.raw_self_ns) = (
            node.self_ns + amount.weight,
            node.raw_self_ns.saturating_add(amount.weight as u64),
        );
    }

    /// Totals are sums of self times, so that the tree adds up even where subtraction overshoots.
    fn add_up(&mut self) {
        for index in (0..self.nodes.len()).rev() {
            let mut children = std::mem::take(&mut self.nodes[index].children);
            children.sort_by_key(|&child| {
                let node = &self.nodes[child as usize];
                (std::cmp::Reverse((node.total_ns, node.raw_total_ns)), child)
            });
            let node = &mut self.nodes[index];
            node.children = children;
            node.total_ns = node.total_ns.saturating_add(node.own_ns());
            node.raw_total_ns = node.raw_total_ns.saturating_add(node.raw_self_ns);
            let Node {
                parent,
                depth,
                count,
                total_ns,
                raw_total_ns,
                ..
            } = *node;
            if depth > 0 && (count > 0 || raw_total_ns > 0 || !node.children.is_empty()) {
                let parent = &mut self.nodes[parent as usize];
                parent.total_ns = parent.total_ns.saturating_add(total_ns);
                parent.raw_total_ns = parent.raw_total_ns.saturating_add(raw_total_ns);
                parent.children.push(index as u32);
            }
        }
    }
}

impl Node {
    fn own_ns(&self) -> u64 {
        (self.self_ns.round() as u64).min(self.raw_self_ns)
    }
}

impl Observer for Builder {
    type Frame = Frame;

    #[inline]
    fn enter(&mut self, symbol: Symbol, parent: Option<&Frame>) -> Frame {
        let Frame {
            node: parent,
            folded,
        } = parent.copied().unwrap_or(Frame {
            node: self.root,
            folded: false,
        });
        if let Some(&node) = self.edges.get(&(parent, symbol)).filter(|_| !folded) {
            return Frame { node, folded };
        }
        let depth = self.nodes[parent as usize].depth + 1;
        if depth > DEEPEST || (self.nodes.len() >= MOST_NODES && depth > 1) {
            self.folded = true;
            return Frame {
                node: parent,
                folded: true,
            };
        }
        let node = self.nodes.len() as u32;
        self.nodes.push(Node {
            parent,
            depth,
            symbol,
            ..Node::default()
        });
        self.edges.insert((parent, symbol), node);
        Frame { node, folded }
    }

    fn off_cpu(&mut self, stall: Stall, frame: &Frame) {
        self.nodes[frame.node as usize].off_ns += if frame.folded { 0.0 } else { stall.ns };
    }

    #[inline]
    fn leave(&mut self, call: &Call, frame: Frame, _: Option<&mut Frame>) {
        let node = &mut self.nodes[frame.node as usize];
        node.count += u64::from(call.entered && !frame.folded);
        node.self_ns += call.self_ns;
        node.raw_self_ns = node.raw_self_ns.saturating_add(call.raw_self_ns);
    }
}

pub struct Tree<'a> {
    dataset: &'a Dataset,
    nodes: Vec<Node>,
    roots: Vec<(u32, Option<ThreadName>)>,
    muted: FxHashSet<Symbol>,
    pub has_times: bool,
    knows_cpu_time: bool,
    pub is_of_samples: bool,
    pub trust: Trust,
}

pub fn tree(dataset: &Dataset, by_thread: bool) -> Tree<'_> {
    let (mut builder, mut roots, mut muted) =
        (Builder::default(), Vec::new(), FxHashSet::default());
    // Each layer covers the same time again, so it is a tree of its own.
    let mut merged = [None; 3];
    let pass = dataset.pair(&mut builder, |builder, place| {
        let known = merged[place.layer as usize].filter(|_| !by_thread);
        builder.root = *merged[place.layer as usize].insert(known.unwrap_or_else(|| {
            roots.push((
                builder.plant(),
                by_thread.then(|| place.recording.thread_name(place.thread)),
            ));
            builder.root
        }));
        muted.extend(
            place
                .coverage
                .muted_symbols()
                .take_while(|_| place.first_of_process),
        );
    });
    Tree {
        muted,
        knows_cpu_time: pass.knows_cpu_time(),
        ..Tree::new(dataset, builder, roots, dataset.trust_after(&pass))
    }
}

pub fn of_samples(dataset: &Dataset, by_thread: bool) -> Tree<'_> {
    let (survey, mut builder, mut roots) =
        (SampleProfile::new(dataset), Builder::default(), Vec::new());
    for it in &survey.threads {
        if by_thread || roots.is_empty() {
            roots.push((
                builder.plant(),
                by_thread.then(|| it.recording.thread_name(it.thread)),
            ));
        }
        let mut stacks: Vec<_> = it.stacks.iter().collect();
        stacks.sort_by_key(|it| it.0);
        for (&stack, &amount) in stacks {
            let is_cut = !it.recording.stacks.is_complete(stack);
            let symbols: Vec<_> = it
                .recording
                .stacks
                .symbols(stack)
                .chain(is_cut.then_some(Symbol::CUT))
                .collect();
            builder.add_samples(symbols.into_iter().rev(), amount);
        }
        builder.add_samples([Symbol::IN_KERNEL].into_iter(), it.unsampled);
    }
    Tree {
        has_times: survey.ns(Amount::default()).is_some(),
        is_of_samples: true,
        ..Tree::new(dataset, builder, roots, survey.trust())
    }
}

impl<'a> Tree<'a> {
    fn new(
        dataset: &'a Dataset,
        mut builder: Builder,
        roots: Vec<(u32, Option<ThreadName>)>,
        mut trust: Trust,
    ) -> Self {
        builder.add_up();
        if builder.folded {
            trust.warnings.push(format!(
                "calls over {DEEPEST} deep, or past {MOST_NODES} distinct paths, count as their caller's self time"
            ));
        }
        Self {
            dataset,
            nodes: builder.nodes,
            roots,
            muted: FxHashSet::default(),
            has_times: true,
            knows_cpu_time: false,
            is_of_samples: false,
            trust,
        }
    }

    /// Calls, spans and probed functions cover the same time. This leaves the tree that covers most.
    pub fn one_layer(mut self) -> Self {
        self.roots
            .sort_by_key(|root| std::cmp::Reverse(self.nodes[root.0 as usize].raw_total_ns));
        self.roots.truncate(1);
        self
    }

    /// The weight of the lightest of the `top` heaviest paths. No child outweighs its parent, so those form a tree.
    pub fn least_weight(&self, top: usize) -> u64 {
        let mut weights = Vec::new();
        let Ok(()) = self.walk(|row| {
            weights.push(row.weight);
            Ok::<_, std::convert::Infallible>(())
        });
        weights.sort_unstable_by(|a, b| b.cmp(a));
        weights.get(top.wrapping_sub(1)).copied().unwrap_or(0)
    }

    /// Passes on each path, a parent before its children and the heaviest child first.
    ///
    /// With a name in the filter, only the paths that lead to it or on from it.
    pub fn walk<E>(&self, mut each: impl FnMut(&Row) -> Result<(), E>) -> Result<(), E> {
        let mut leads_to_name: Vec<bool> = self
            .nodes
            .iter()
            .map(|node| node.depth > 0 && self.dataset.is_named(node.symbol))
            .collect();
        for (index, node) in self
            .nodes
            .iter()
            .enumerate()
            .rev()
            .filter(|it| it.1.depth > 0)
        {
            leads_to_name[node.parent as usize] |= leads_to_name[index];
        }
        let mut path = Vec::new();
        for (root, thread) in &self.roots {
            let mut pending = vec![(*root, false)];
            while let Some((index, under_name)) = pending.pop() {
                let node = &self.nodes[index as usize];
                let under_name =
                    under_name || (node.depth > 0 && self.dataset.is_named(node.symbol));
                let wanted = node
                    .children
                    .iter()
                    .rev()
                    .filter(|&&child| under_name || leads_to_name[child as usize]);
                pending.extend(wanted.map(|&child| (child, under_name)));
                if node.depth > 0 {
                    path.truncate(node.depth as usize - 1);
                    path.push(self.dataset.catalog.name(node.symbol));
                    let time = |ns| Some(ns).filter(|_| self.has_times);
                    each(&Row {
                        thread: thread.as_ref(),
                        path: &path,
                        count: node.count,
                        own_count: node.children.iter().fold(node.count, |left, &child| {
                            left.saturating_sub(self.nodes[child as usize].count)
                        }),
                        share: node.total_ns as f64
                            / self.nodes[*root as usize].total_ns.max(1) as f64,
                        total_ns: time(node.total_ns),
                        self_ns: time(node.own_ns()),
                        raw_total_ns: time(node.raw_total_ns),
                        raw_self_ns: time(node.raw_self_ns),
                        cpu_ns: self
                            .knows_cpu_time
                            .then(|| node.total_ns.saturating_sub(node.off_ns as u64)),
                        weight: node.raw_total_ns,
                        muted: self.muted.contains(&node.symbol),
                    })?;
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use taillight_recording::{Event, HookCost, TimeRange};

    use super::*;
    use crate::timeline::{EXIT, SYMBOLS, enter, play, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_tree_adds_up_to_the_time_inside_calls(
            steps in prop::collection::vec((0..100_u64, prop::option::of(0..SYMBOLS as u32)), 1..300),
            call_ps in 0..60_000_u32,
        ) {
            let mut events = vec![(1, Event::Cost(HookCost { call_ps, inside_ps: call_ps / 2 }))];
            let (mut now, mut depth, mut busy, mut entries) = (1, 0_u32, 0, 0);
            for (gap, function) in steps {
                (now, busy) = (now + gap, busy + if depth > 0 { gap } else { 0 });
                events.push((now, function.map_or(EXIT, enter)));
                depth = if function.is_some() { depth + 1 } else { depth.saturating_sub(1) };
                entries += u64::from(function.is_some());
            }
            let mut builder = Builder::default();
            builder.plant();
            play(&mut builder, &events, TimeRange::ALL);
            builder.add_up();
            prop_assert_eq!(builder.nodes[0].raw_total_ns, busy);
            prop_assert_eq!(builder.nodes.iter().map(|node| node.count).sum::<u64>(), entries);
            for node in &builder.nodes {
                let children: u64 = node.children.iter().map(|&child| builder.nodes[child as usize].total_ns).sum();
                prop_assert_eq!(node.total_ns, node.own_ns() + children);
                prop_assert!(node.total_ns <= node.raw_total_ns);
            }
        }
    }
}
