//! What `/proc` says of a running process.

use std::fs;

/// Bytes of a command line that are kept.
const COMMAND_BYTES: usize = 4096;

pub fn command(pid: u32) -> Vec<String> {
    let words = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let words = String::from_utf8_lossy(&words[..words.len().min(COMMAND_BYTES)]);
    words.split_terminator('\0').map(String::from).collect()
}

pub fn threads(pid: u32) -> Vec<u32> {
    let entries = fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten()
        .flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect()
}

pub struct Status {
    pub name: Vec<u8>,
    /// As `ps` shows it.
    pub state: u8,
    pub cpu: u32,
}

pub fn status(pid: u32, tid: u32) -> Option<Status> {
    let text = fs::read(format!("/proc/{pid}/task/{tid}/stat")).ok()?;
    let (open, close) = (
        text.iter().position(|&byte| byte == b'(')?,
        text.iter().rposition(|&byte| byte == b')')?,
    );
    let mut fields = str::from_utf8(&text[close + 1..]).ok()?.split_whitespace();
    Some(Status {
        name: text.get(open + 1..close)?.into(),
        state: fields.next()?.as_bytes()[0],
        cpu: fields.nth(35)?.parse().ok()?,
    })
}

pub fn is_alive(pid: u32) -> bool {
    threads(pid)
        .into_iter()
        .any(|tid| status(pid, tid).is_some_and(|status| !matches!(status.state, b'Z' | b'X')))
}

/// The last number on the line of `/proc/PID/status` that has this key.
pub fn fact(pid: u32, key: &str) -> Option<u32> {
    let text = fs::read(format!("/proc/{pid}/status")).ok()?;
    let text = String::from_utf8_lossy(&text);
    text.lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?
        .split_whitespace()
        .last()?
        .parse()
        .ok()
}

/// The ids of the System V segments that it has attached.
pub fn segments(pid: u32) -> Vec<u32> {
    let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let id = |line: &str| {
        let mut fields = line.split_whitespace().skip(4);
        fields
            .next()?
            .parse()
            .ok()
            .filter(|_| fields.next() == Some("/SYSV00000000"))
    };
    String::from_utf8_lossy(&maps)
        .lines()
        .filter_map(id)
        .collect()
}
