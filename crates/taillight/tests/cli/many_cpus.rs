//! An emulated x86-64 machine with 64 CPUs, Yama, and Debian 11's kernel.

use crate::guest::Console;
use crate::sandbox::{Sandbox, TRACED, assert_has, checkout, skip, skip_for_missing_tool};

#[test]
fn eight_recorders_of_one_user_trace_and_mute_at_once_on_64_cpus() {
    if !cfg!(target_arch = "x86_64") {
        return skip("the guest runs this machine's own build");
    }
    let guest = checkout("target/x86-guest");
    if !std::path::Path::new(&guest).exists() {
        return skip_for_missing_tool("scripts/install has not unpacked the guest's kernel");
    }
    let sandbox = Sandbox::privileged();
    sandbox.ok("mkdir -p root/bin");
    sandbox.compile("gcc", "hot", &format!("{TRACED} -o root/bin/hot"));
    sandbox.compile("gcc", "hot", "-O2 -o root/bin/hot-plain");
    // A thread for each emulated CPU would spend its time spinning on locks.
    let console = Console(sandbox.ok(&format!(
        "cp {guest}/bin/busybox root/bin && strip -o root/bin/taillight $BUILT/taillight && cp $PROGRAMS/x86-guest root/init &&
         ldd root/bin/taillight root/bin/hot | grep -o '/lib[^ ]*' | sort -u | xargs cp -L --parents -t root && chmod -R a+rX root &&
         (cd root && find . | cpio --quiet -o -H newc >../initrd) &&
         timeout 900 qemu-system-x86_64 -M q35 -accel tcg,thread=single -smp 64 -m 3G -nic none -nographic -no-reboot \
           -kernel {guest}/boot/vmlinuz* -initrd initrd -append 'console=ttyS0 quiet loglevel=0 panic=-1 mitigations=off PATH=/bin'"
    )).out);

    let machine: Vec<_> = console.text("machine").split(' ').collect();
    let ["64", kernel, "1", "1000", "64"] = machine[..] else {
        panic!("CPUs, kernel, Yama, user and kB of locked memory are {machine:?}");
    };
    assert!(kernel.starts_with("5.10."), "{kernel}");
    for recorder in 1..=8 {
        // The program ends only once it has seen its code change.
        let calls = console.report(&format!("calls-{recorder}"));
        assert!(
            calls.row("hot")["muted"] == true && calls.count("hot") > 0,
            "{}",
            calls.0
        );
        let threads = console.report(&format!("threads-{recorder}"));
        assert!(
            threads
                .rows()
                .iter()
                .any(|row| row["cpu_ns"].as_u64() > Some(0)),
            "no perf events: {}",
            threads.0
        );
    }
    let daemon = console.report("daemon");
    assert!(daemon.row("hot")["muted"] == true && !daemon.warnings().contains("patched"));
    let attached = console.report("attached");
    assert_eq!(attached.row("hot")["muted"], true);
    assert_has(&attached.warnings(), &["check in the hook", "ptrace_scope"]);
    assert_eq!(console.report("plain").row("hot")["traced_by"], "patch");
    let refusal = console.report("refused").warnings();
    assert_has(
        &refusal,
        &["kernel.yama.ptrace_scope is 1", "taillight record --"],
    );
}
