//! Loads an engine's shared library at run time, so that Taillight builds and runs without it.

use crate::{Error, Result};

/// Loads a library for the rest of the process's life. `remedy` tells the user how to install it.
pub fn load(
    path: impl AsRef<std::ffi::OsStr>,
    remedy: &str,
) -> Result<&'static libloading::Library> {
    // SAFETY: these libraries' constructors are sound.
    let library = unsafe { libloading::Library::new(path) }
        .map_err(|error| Error(format!("{error}. {remedy}")))?;
    Ok(Box::leak(Box::new(library)))
}

/// Declares a struct of pointers to a library's functions, whose `find` looks them all up.
macro_rules! functions {
    ($table:ident { $(fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)* }) => {
        #[allow(non_snake_case, reason = "they are the library's names")]
        pub struct $table {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl $table {
            pub fn find(library: &'static libloading::Library) -> crate::Result<Self> {
                let missing = |error: libloading::Error| crate::Error(error.to_string());
                // SAFETY: each function is declared as the library's header has it.
                unsafe {
                    Ok(Self {
                        $($name: *library.get(stringify!($name).as_bytes()).map_err(missing)?,)*
                    })
                }
            }
        }
    };
}
pub(super) use functions;
