//! Compiles this crate a second time, as the shared object that `IMAGE` holds.
//!
//! `cargo install` delivers a binary alone, so the binary has to carry the runtime.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rustc-check-cfg=cfg(preload)");
    let variable = |name| env::var_os(name).unwrap_or_else(|| panic!("cargo sets {name}"));

    let mut rustc = Command::new(variable("RUSTC"));
    rustc
        .args(["src/lib.rs", "--crate-name=taillight_runtime"])
        .args(["--crate-type=cdylib", "--edition=2024", "--cfg=preload"])
        .args([
            "-Copt-level=3",
            "-Cpanic=abort",
            "-Clto",
            "-Cstrip=debuginfo",
        ])
        // Bind now: lazy binding would run the dynamic loader inside a hook.
        .arg("-Clink-arg=-Wl,-z,now,-z,nodelete,-Bsymbolic,--build-id")
        .arg("--target")
        .arg(variable("TARGET"))
        .arg("-o")
        .arg(PathBuf::from(variable("OUT_DIR")).join("runtime.so"));
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    let status = rustc.status().expect("rustc runs");
    assert!(status.success(), "the runtime did not compile");
}
