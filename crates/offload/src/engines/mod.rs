//! The engines. None needs a library to build: those are loaded when the engine is.

mod dpdk;
mod isal;
mod qat;
mod software;
mod worker;
mod zlib;

use crate::results::Listing;

use self::software::Software;
use crate::{Engine, Error, Result, fail};

/// Each name, with what it is.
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

/// `eal` is DPDK's arguments, as typed for a shell.
pub fn start(name: &str, eal: &str) -> Result<Box<dyn Engine>> {
    Ok(match name {
        "worker" => Box::new(worker::Workers),
        "zlib" => Box::new(Software(Some(zlib::codec))),
        "isal" => isal::library().map(|_| Box::new(Software(Some(isal::codec))))?,
        "dpdk" => Box::new(dpdk::Dpdk::start(eal)?),
        "qat" | "qat-dp" => Box::new(qat::Qat::start(name == "qat-dp")?),
        "none" => Box::new(Software(None)),
        _ => return fail(format!("there is no engine {name}")),
    })
}

pub fn list(eal: &str) -> Vec<Listing> {
    let rows = |(name, what): (&str, &str)| match start(name, eal) {
        Ok(engine) => engine
            .instances()
            .into_iter()
            .map(|it| Listing {
                engine: name.into(),
                usable: true,
                instance: Some(it.name),
                numa_node: it.numa_node,
                polled: Some(it.is_polled),
                note: what.into(),
            })
            .collect(),
        Err(why) => {
            vec![Listing {
                engine: name.into(),
                note: format!("{what}. Not usable: {why}"),
                ..Listing::default()
            }]
        }
    };
    ENGINES.into_iter().flat_map(rows).collect()
}

/// A library that stays loaded.
fn load(path: impl AsRef<std::ffi::OsStr>, remedy: &str) -> Result<&'static libloading::Library> {
    // SAFETY: these libraries' constructors are sound.
    let library = unsafe { libloading::Library::new(path) }
        .map_err(|error| Error(format!("{error}. {remedy}")))?;
    Ok(Box::leak(Box::new(library)))
}

/// Declares a table of a library's functions.
macro_rules! functions {
    ($table:ident { $(fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)* }) => {
        #[allow(non_snake_case, reason = "they are the library's names")]
        pub struct $table { $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)* }

        impl $table {
            pub fn find(library: &'static libloading::Library) -> crate::Result<Self> {
                // SAFETY: each is declared as the library's header has it.
                unsafe { Ok(Self { $($name: *library.get(stringify!($name).as_bytes()).map_err(|error| crate::Error(error.to_string()))?,)* }) }
            }
        }
    };
}
use functions;
