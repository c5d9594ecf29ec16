//! Interns the call paths that `why` charges time to, so that a path of any depth is one small key.

use rustc_hash::FxHashMap;

use crate::dataset::catalog::Symbol;

/// A path in [`PathTable`]. The default is the empty path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Path(u32);

/// One level of a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PathLevel {
    pub symbol: Symbol,
    /// Whether it is known from a sample's stack, and not as an open call, span or stage.
    pub is_sampled: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Link {
    parent: Path,
    node: PathLevel,
}

/// A tree of call paths.
#[derive(Default)]
pub struct PathTable {
    /// The last link of `Path(n)` is at index `n - 1`.
    links: Vec<Link>,
    by_link: FxHashMap<Link, Path>,
}

impl PathTable {
    /// `parent`, extended by an open call, span or stage.
    pub fn traced_child(&mut self, parent: Path, symbol: Symbol) -> Path {
        let is_sampled = false;
        self.child(parent, PathLevel { symbol, is_sampled })
    }

    /// `parent`, extended by a function from a sample's stack.
    pub fn sampled_child(&mut self, parent: Path, symbol: Symbol) -> Path {
        let is_sampled = true;
        self.child(parent, PathLevel { symbol, is_sampled })
    }

    fn child(&mut self, parent: Path, node: PathLevel) -> Path {
        let link = Link { parent, node };
        *self.by_link.entry(link).or_insert_with(|| {
            self.links.push(link);
            Path(self.links.len() as u32)
        })
    }

    /// `path` without its innermost level.
    pub fn parent(&self, path: Path) -> Path {
        (path.0 as usize)
            .checked_sub(1)
            .map_or(path, |index| self.links[index].parent)
    }

    /// The levels of `path`, the innermost first.
    pub fn nodes(&self, path: Path) -> impl Iterator<Item = PathLevel> {
        let last_link = |path: Path| self.links.get((path.0 as usize).checked_sub(1)?);
        std::iter::successors(last_link(path), move |link| last_link(link.parent))
            .map(|link| link.node)
    }
}
