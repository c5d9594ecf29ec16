//! Tells the program's own code from that of the system, and from the libraries that it is built on.

use taillight_recording::RUNTIME_FILE_PREFIX;

use super::catalog::CatalogEntry;

/// What runs a task or wraps it. Like a standard library, this is under and around all of the program's code.
const ASYNC_NAMES: [&str; 8] = [
    "parking_lot",
    "tokio::",
    "mio::",
    "futures_",
    "tracing::",
    "tracing_",
    "taillight_tracing::",
    "taillight_probe::",
];
const ASYNC_FOLDERS: [&str; 5] = [
    "/tokio-1.",
    "/mio-",
    "/futures-",
    "/tracing-",
    "/parking_lot",
];
/// Runtimes and allocators, which are known by name where there is no debug information.
const DEPENDENCY_NAMES: [&str; 5] = ["hashbrown::", "crossbeam_", "rayon", "boost::", "absl::"];
const DEPENDENCY_MODULES: [&str; 15] = [
    "libm.",
    "libm-",
    "libgcc_s",
    "libgomp",
    "libomp",
    "libgfortran",
    "libjemalloc",
    "libtcmalloc",
    "libmimalloc",
    "libmpi",
    "libopen-pal",
    "libopen-rte",
    "libpmix",
    "mca_",
    "libevent",
];
const DEPENDENCY_FOLDERS: [&str; 4] = [
    "/cargo/registry/",
    "/.cargo/registry/",
    "/rust/deps/",
    "/usr/include/",
];

/// Whose code a function is. The later, the more it means to the program's author.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ownership {
    Kernel,
    /// The standard library of C, C++ or Rust, or an async runtime.
    Standard,
    /// A crate, a runtime, an allocator or an interpreter.
    Dependency,
    Own,
}

impl Ownership {
    /// What the path of a source file says.
    pub fn of_source(path: &str) -> Self {
        if is_library_source(path) {
            Self::Standard
        } else if (DEPENDENCY_FOLDERS.iter()).any(|folder| path.contains(folder)) {
            Self::Dependency
        } else {
            Self::Own
        }
    }
}

/// Whether `name` is a path whose crate or namespace starts with one of `prefixes`.
fn is_path_in(name: &str, prefixes: &[&str]) -> bool {
    let after_word = name.trim_start_matches(|it: char| it.is_alphanumeric() || it == '_');
    after_word.starts_with("::") && prefixes.iter().any(|prefix| name.starts_with(prefix))
}

impl CatalogEntry {
    #[inline]
    pub(crate) fn ownership(&self) -> Ownership {
        *self.ownership.get_or_init(|| self.find_ownership())
    }

    fn find_ownership(&self) -> Ownership {
        let name = self.name.trim_start_matches(['<', '&']);
        let module = self.module.as_deref().unwrap_or_default();
        // Folded stacks mark the kernel's functions with a suffix.
        if self.kernel || self.name.ends_with("_[k]") {
            Ownership::Kernel
        } else if self.is_standard() {
            Ownership::Standard
        } else if self.is_in_python()
            || is_path_in(name, &DEPENDENCY_NAMES)
            || (DEPENDENCY_MODULES.iter()).any(|prefix| module.starts_with(prefix))
        {
            Ownership::Dependency
        } else {
            Ownership::of_source(self.source.as_deref().unwrap_or_default())
        }
    }

    /// Whether the symbol is in the Python interpreter, or in a module of its standard library.
    pub(crate) fn is_in_python(&self) -> bool {
        self.module.as_deref().is_some_and(|module| {
            module.starts_with("python3")
                || module.starts_with("libpython3")
                || (module.starts_with('_') && module.contains(".cpython-"))
        })
    }

    /// Whether the symbol is in Taillight's library inside the target.
    pub(crate) fn is_in_runtime(&self) -> bool {
        (self.module.as_ref()).is_some_and(|module| module.starts_with(RUNTIME_FILE_PREFIX))
    }

    /// Whether the symbol is no part of the program's own code: it is in the kernel, or in the standard
    /// library of C, C++ or Rust, or in an async runtime, or has no name.
    pub(crate) fn is_kernel_or_standard(&self) -> bool {
        self.ownership() <= Ownership::Standard
    }

    fn is_standard(&self) -> bool {
        const NAMES: [&str; 8] = [
            "std::",
            "core::",
            "alloc::",
            "lock_api::",
            "__gthread",
            "__gnu_cxx::",
            "__rust_",
            "[unknown]",
        ];
        const MODULES: [&str; 4] = ["libstdc++", "libc++", "libstd-", "ld-musl"];
        let name = self
            .name
            .trim_start_matches(['<', '&'])
            .trim_start_matches("void ");
        let module = self.module.as_deref().unwrap_or_default();
        let source = self.source.as_deref().unwrap_or_default();
        self.is_in_c_library()
            || self.is_in_runtime()
            || is_name_of_c_library(name)
            || NAMES.iter().any(|prefix| name.starts_with(prefix))
            || is_path_in(name, &ASYNC_NAMES)
            || MODULES.iter().any(|prefix| module.starts_with(prefix))
            || is_library_source(source)
            || self.is_inlined_library
    }

    /// Whether the symbol is in the C library, the loader or the vDSO.
    pub(crate) fn is_in_c_library(&self) -> bool {
        let prefixes = ["libc.", "libc-", "libpthread", "ld-", "[vdso]"];
        self.module
            .as_ref()
            .is_some_and(|module| prefixes.iter().any(|prefix| module.starts_with(prefix)))
    }
}

/// In a static program only its name shows that a function which waits is the C library's.
fn is_name_of_c_library(name: &str) -> bool {
    const PREFIXES: [&str; 9] = [
        "pthread_",
        "libc_",
        "lll_",
        "futex_abstimed",
        "futex_wait",
        "new_sem_",
        "nptl_",
        "GI_",
        "IO_",
    ];
    const NAMES: &str = "start start_thread clone clone3 syscall read readv pread64 write writev pwrite64 recv recvfrom recvmsg \
        send sendto sendmsg accept accept4 connect poll ppoll select pselect epoll_wait epoll_pwait sleep usleep nanosleep \
        clock_nanosleep sem_wait sem_timedwait do_futex_wait fsync fdatasync open64 waitpid wait4";
    let plain = name.trim_start_matches('_');
    let is_reserved = plain.len() < name.len() || plain.starts_with("pthread_");
    (is_reserved && PREFIXES.iter().any(|prefix| plain.starts_with(prefix)))
        || (name != "start" && NAMES.split(' ').any(|known| known == plain))
}

pub(super) fn is_library_source(path: &str) -> bool {
    let has = |folders: &[&str]| folders.iter().any(|folder| path.contains(folder));
    has(&["/include/c++/", "/rustc/"]) || (has(&DEPENDENCY_FOLDERS) && has(&ASYNC_FOLDERS))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_that_only_starts_like_a_crate_is_not_in_it() {
        let names = [
            "futures_util::future::poll",
            "futures_price",
            "tracing_init(std::string)",
        ];
        assert_eq!(
            names.map(|name| is_path_in(name, &ASYNC_NAMES)),
            [true, false, false]
        );
    }
}
