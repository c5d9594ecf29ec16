//! The passes that several views need. Each runs at most once, when a view first asks for it.

use std::cell::OnceCell;

use rustc_hash::{FxHashMap, FxHashSet};

use super::calls::pass::{Both, CallPass};
use super::calls::reader::{CallReader, CallsRead};
use super::calls::stats::{CallStats, Paths};
use super::samples::profile::SampleProfile;
use super::samples::totals::{self, FunctionSamples};
use super::waits::census::WaitCensus;
use crate::dataset::Dataset;
use crate::dataset::catalog::Symbol;

/// The result of the pass that sums up each function's calls.
pub struct CallResults<'a> {
    pub stats: CallStats,
    pub read: CallsRead<'a>,
}

/// The results of one dataset's common passes.
pub struct SharedPasses<'a> {
    pub dataset: &'a Dataset,
    paths: Paths,
    call_reader: OnceCell<CallReader<'a>>,
    calls: OnceCell<CallResults<'a>>,
    samples: OnceCell<SampleProfile<'a>>,
    waits: OnceCell<WaitCensus>,
    function_samples: OnceCell<FxHashMap<Symbol, FunctionSamples>>,
}

impl<'a> SharedPasses<'a> {
    pub fn new(dataset: &'a Dataset) -> Self {
        Self {
            dataset,
            paths: Paths::Ignored,
            call_reader: OnceCell::new(),
            calls: OnceCell::new(),
            samples: OnceCell::new(),
            waits: OnceCell::new(),
            function_samples: OnceCell::new(),
        }
    }

    /// As [`Self::new`], and the statistics of calls also count call paths.
    pub fn counting_paths(dataset: &'a Dataset) -> Self {
        Self {
            paths: Paths::Counted,
            ..Self::new(dataset)
        }
    }

    pub fn call_reader(&self) -> &CallReader<'a> {
        self.call_reader
            .get_or_init(|| CallReader::new(self.dataset))
    }

    /// The functions that were muted at some time, in any selected process.
    pub fn muted(&self) -> FxHashSet<Symbol> {
        self.call_reader()
            .processes()
            .iter()
            .flat_map(|muting| muting.muted_symbols())
            .collect()
    }

    fn new_call_stats(&self) -> impl Fn() -> CallStats + Sync + use<> {
        let symbols = self.dataset.catalog.len();
        let paths = self.paths;
        move || CallStats::new(symbols, paths)
    }

    pub fn calls(&self) -> &CallResults<'a> {
        self.calls.get_or_init(|| {
            let new_stats = self.new_call_stats();
            let mut stats = new_stats();
            let read = self.call_reader().read_all(&mut stats, new_stats);
            CallResults { stats, read }
        })
    }

    /// Runs another pass over all calls, and gathers [`Self::calls`] in the same reading.
    /// `new_pass` makes the pass for each batch, and those are merged into `total`.
    pub fn calls_with<P: CallPass>(&self, total: P, new_pass: impl Fn() -> P + Sync) -> P {
        let new_stats = self.new_call_stats();
        let new_both = || Both {
            first: new_stats(),
            second: new_pass(),
        };
        let mut both = Both {
            first: new_stats(),
            second: total,
        };
        let read = self.call_reader().read_all(&mut both, new_both);
        self.calls.get_or_init(|| CallResults {
            stats: both.first,
            read,
        });
        both.second
    }

    pub fn samples(&self) -> &SampleProfile<'a> {
        self.samples
            .get_or_init(|| SampleProfile::new(self.dataset))
    }

    pub fn waits(&self) -> &WaitCensus {
        self.waits.get_or_init(|| WaitCensus::new(self.dataset))
    }

    /// As [`Self::waits`], for a view that would not read them all itself.
    pub fn waits_if_read(&self) -> Option<&WaitCensus> {
        self.waits.get()
    }

    /// The samples of each function that is on any sampled stack.
    pub fn function_samples(&self) -> &FxHashMap<Symbol, FunctionSamples> {
        self.function_samples
            .get_or_init(|| totals::by_function(self.samples()))
    }
}
