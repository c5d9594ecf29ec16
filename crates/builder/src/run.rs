//! Builds the `Run` definition that opens a live recording: the command, the host and the start time.

use taillight_recording::Run;

use crate::clock;

/// What a recording's `writer` field says.
pub const WRITER: &str = concat!("taillight ", env!("CARGO_PKG_VERSION"));

/// The definition of a run of `command` that starts now, with default settings.
pub fn starting_now(command: Vec<String>) -> Run {
    Run {
        writer: WRITER.into(),
        command,
        host: kernel_setting("hostname"),
        kernel: kernel_setting("osrelease"),
        boot_id: kernel_setting("random/boot_id"),
        began_ns: clock::now_ns(),
        began_unix_ns: clock::unix_ns(),
        ..Run::default()
    }
}

/// The value of the sysctl `kernel.NAME`, or an empty string if it cannot be read.
fn kernel_setting(name: &str) -> String {
    let text = std::fs::read_to_string(format!("/proc/sys/kernel/{name}"));
    text.unwrap_or_default().trim().to_owned()
}
