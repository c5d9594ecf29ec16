//! The compression engines that `taillight offload` can measure, by name.
//!
//! Only zlib is linked in. Any other library is loaded when its engine starts.

mod dpdk;
mod isal;
mod library;
mod qat;
mod software;
mod worker;
mod zlib;

use crate::results::Listing;

use self::software::Software;
use crate::{Engine, Result, fail};

/// Each engine's name and description.
pub const ENGINES: [(&str, &str); 7] = [
    ("worker", "zlib on other cores, behind bounded rings"),
    ("zlib", "zlib in the calling thread"),
    ("isal", "ISA-L in the calling thread"),
    (
        "dpdk",
        "DPDK's compressdev, with the devices that --eal gives",
    ),
    (
        "qat",
        "QuickAssist through QATlib's traditional API. This engine has never run on hardware",
    ),
    (
        "qat-dp",
        "QuickAssist through QATlib's data-plane API. This engine has never run on hardware",
    ),
    ("none", "does nothing, and so shows what the harness costs"),
];

/// Starts the engine called `name`. `eal` is DPDK's EAL arguments, quoted as for a shell.
pub fn start(name: &str, eal: &str) -> Result<Box<dyn Engine>> {
    Ok(match name {
        "worker" => Box::new(worker::Workers),
        "zlib" => Box::new(Software::new(zlib::codec)),
        "isal" => {
            isal::library()?;
            Box::new(Software::new(isal::codec))
        }
        "dpdk" => Box::new(dpdk::Dpdk::start(eal)?),
        "qat" => Box::new(qat::Qat::start(qat::Api::Traditional)?),
        "qat-dp" => Box::new(qat::Qat::start(qat::Api::DataPlane)?),
        "none" => Box::new(Software::no_op()),
        _ => return fail(format!("there is no engine {name}")),
    })
}

/// Tries to start every engine. Gives a row for each instance, or one for an engine that is unusable.
pub fn list(eal: &str) -> Vec<Listing> {
    let mut rows = Vec::new();
    for (name, description) in ENGINES {
        match start(name, eal) {
            Ok(engine) => {
                for instance in engine.instances() {
                    rows.push(Listing {
                        engine: name.into(),
                        usable: true,
                        instance: Some(instance.name),
                        numa_node: instance.numa_node,
                        polled: Some(instance.is_polled),
                        note: description.into(),
                    });
                }
            }
            Err(why) => rows.push(Listing {
                engine: name.into(),
                note: format!("{description}. Not usable: {why}"),
                ..Listing::default()
            }),
        }
    }
    rows
}
