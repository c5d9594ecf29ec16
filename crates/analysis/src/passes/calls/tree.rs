//! The call tree: one node for each distinct path of calls. It is a pass over calls, and can also be
//! filled from sampled stacks.

use rustc_hash::FxHashMap;
use taillight_recording::Layer;

use super::pass::{Call, CallPass, OffCpu, ThreadLayer};
use crate::dataset::catalog::Symbol;

/// Deeper calls count as their caller's self time.
pub const DEEPEST: u32 = 512;
/// Calls on new paths past this many count as their caller's self time.
pub const MOST_NODES: usize = 1 << 20;

/// What one tree stands for. Each layer covers the same time again, so it has a tree of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RootKey {
    pub layer: Layer,
    /// `None` for all threads together.
    pub thread_number: Option<usize>,
}

/// The top of one tree.
#[derive(Clone, Copy)]
pub struct Root {
    pub key: RootKey,
    pub node: u32,
}

/// One path of calls, or a root.
#[derive(Clone, Default)]
pub struct Node {
    /// An index in [`CallTree::nodes`]. A root has none that means anything.
    pub parent: u32,
    /// 0 for a root.
    pub depth: u32,
    pub symbol: Symbol,
    /// Calls, or the samples in and under the node.
    pub count: u64,
    /// Self time, without the hooks' cost and as recorded. For samples, both are their weight.
    pub self_ns: f64,
    pub raw_self_ns: u64,
    /// The time without a CPU, in and under the node.
    pub off_cpu_ns: f64,
}

#[derive(PartialEq, Eq, Hash)]
struct Edge {
    parent: u32,
    symbol: Symbol,
}

/// Where an open call is in the tree.
#[derive(Clone, Copy)]
pub struct Position {
    node: u32,
    /// Whether the call is past a limit, so that `node` is an ancestor's.
    is_folded: bool,
}

/// Whether each thread gets a tree of its own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Threads {
    Apart,
    Together,
}

/// One or more trees.
pub struct CallTree {
    /// Each comes after its parent.
    pub nodes: Vec<Node>,
    pub roots: Vec<Root>,
    /// Whether any call was past a limit.
    pub has_folded: bool,
    threads: Threads,
    children: FxHashMap<Edge, u32>,
    root_nodes: FxHashMap<RootKey, u32>,
    /// The root that calls and samples are being added under.
    current_root: u32,
}

impl CallTree {
    pub fn new(threads: Threads) -> Self {
        Self {
            nodes: Vec::new(),
            roots: Vec::new(),
            has_folded: false,
            threads,
            children: FxHashMap::default(),
            root_nodes: FxHashMap::default(),
            current_root: 0,
        }
    }

    /// What follows is added to the tree of this layer and thread.
    pub fn select_root(&mut self, layer: Layer, thread_number: usize) {
        let thread_number = (self.threads == Threads::Apart).then_some(thread_number);
        self.current_root = self.root(RootKey {
            layer,
            thread_number,
        });
    }

    fn root(&mut self, key: RootKey) -> u32 {
        *self.root_nodes.entry(key).or_insert_with(|| {
            let node = self.nodes.len() as u32;
            self.nodes.push(Node::default());
            self.roots.push(Root { key, node });
            node
        })
    }

    /// The position of a call of `symbol` under `parent`. Its node is added if it is new.
    #[inline]
    fn child(&mut self, parent: Position, symbol: Symbol) -> Position {
        if parent.is_folded {
            return parent;
        }
        match self.children.get(&Edge {
            parent: parent.node,
            symbol,
        }) {
            Some(&node) => Position {
                node,
                is_folded: false,
            },
            None => self.add_child(parent.node, symbol),
        }
    }

    #[cold]
    fn add_child(&mut self, parent: u32, symbol: Symbol) -> Position {
        let depth = self.nodes[parent as usize].depth + 1;
        // An outermost call has no caller to be folded into.
        if depth > DEEPEST || (self.nodes.len() >= MOST_NODES && depth > 1) {
            self.has_folded = true;
            return Position {
                node: parent,
                is_folded: true,
            };
        }
        let node = self.nodes.len() as u32;
        self.nodes.push(Node {
            parent,
            depth,
            symbol,
            ..Node::default()
        });
        self.children.insert(Edge { parent, symbol }, node);
        Position {
            node,
            is_folded: false,
        }
    }

    fn at_root(&self) -> Position {
        Position {
            node: self.current_root,
            is_folded: false,
        }
    }

    /// Adds `samples` samples of one stack, which together weigh `weight`.
    pub fn add_samples(
        &mut self,
        outermost_first: impl Iterator<Item = Symbol>,
        samples: u64,
        weight: f64,
    ) {
        let mut position = self.at_root();
        for symbol in outermost_first {
            position = self.child(position, symbol);
            if position.is_folded {
                break;
            }
            let node = &mut self.nodes[position.node as usize];
            node.count = node.count.saturating_add(samples);
        }
        let leaf = &mut self.nodes[position.node as usize];
        leaf.self_ns += weight;
        leaf.raw_self_ns = leaf.raw_self_ns.saturating_add(weight as u64);
    }
}

impl CallPass for CallTree {
    type Frame = Position;
    type Suspended = ();

    fn begin_layer(&mut self, layer: &ThreadLayer) {
        self.select_root(layer.layer, layer.thread_number);
    }

    #[inline]
    fn enter(&mut self, symbol: Symbol, parent: Option<&Position>) -> Position {
        self.child(parent.copied().unwrap_or(self.at_root()), symbol)
    }

    #[inline]
    fn leave(&mut self, call: &Call, position: Position, _: Option<&mut Position>) {
        let node = &mut self.nodes[position.node as usize];
        node.count += u64::from(call.entered && !position.is_folded);
        node.self_ns += call.self_ns;
        node.raw_self_ns = node.raw_self_ns.saturating_add(call.raw_self_ns);
    }

    fn off_cpu(&mut self, time: OffCpu, position: &Position) {
        if !position.is_folded {
            self.nodes[position.node as usize].off_cpu_ns += time.ns;
        }
    }

    fn suspend(&mut self, _: Position) {}

    fn merge(&mut self, later: Self) {
        self.has_folded |= later.has_folded;
        let mut later_roots = later.roots.iter();
        // For each of `later`'s nodes so far, where it is in this tree.
        let mut positions: Vec<Position> = Vec::with_capacity(later.nodes.len());
        for node in &later.nodes {
            let position = if node.depth == 0 {
                let root = later_roots.next().expect("each node of depth 0 is a root");
                Position {
                    node: self.root(root.key),
                    is_folded: false,
                }
            } else {
                self.child(positions[node.parent as usize], node.symbol)
            };
            positions.push(position);
            let own = &mut self.nodes[position.node as usize];
            own.self_ns += node.self_ns;
            own.raw_self_ns = own.raw_self_ns.saturating_add(node.raw_self_ns);
            if !position.is_folded {
                own.count += node.count;
                own.off_cpu_ns += node.off_cpu_ns;
            }
        }
    }
}
