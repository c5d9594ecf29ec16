//! A process's rank in a parallel job, in the form that a recording stores.

use taillight_recording::Rank;
use taillight_sampler::launcher::{self, Place};

/// This process's rank. `None` outside a parallel job.
pub fn own_rank() -> Option<Rank> {
    launcher::place().map(from_place)
}

/// Another process's rank, by the environment that it started with.
pub fn rank_of(pid: u32) -> Option<Rank> {
    launcher::place_of(pid).map(from_place)
}

fn from_place(place: Place) -> Rank {
    Rank {
        number: place.rank,
        of: place.ranks,
        job: place.job,
        ..Rank::default()
    }
}
