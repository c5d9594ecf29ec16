//! `load` and `sink`, on loopback.

use std::fs;

use serde_json::{Value, json};

use crate::sandbox::{Report, Running, Sandbox, assert_has, wait_until};

/// Starts `taillight sink`, and returns it with the address that it listens on.
pub fn sink(sandbox: &Sandbox, arguments: &str) -> (Running, String) {
    let mut sink = sandbox.spawn(&format!("taillight sink --duration 5min {arguments} 2>&1"));
    let address = sink.line().rsplit(' ').next().unwrap().into();
    (sink, address)
}

fn echo(sandbox: &Sandbox, line: &str) -> (Running, String) {
    sandbox.compile("gcc", "echo", "-O2");
    let mut server = sandbox.start(line);
    let address = format!("udp://127.0.0.1:{}", server.line());
    (server, address)
}

/// The first row, after a check that each message is counted once: as unsent, completed or lost.
#[track_caller]
pub fn balanced(report: &Report) -> &Value {
    let row = &report.rows()[0];
    let sum = |prefix: &str| {
        row.as_object()
            .unwrap()
            .iter()
            .filter(|it| it.0.starts_with(prefix))
            .filter_map(|it| it.1.as_u64())
            .sum::<u64>()
    };
    assert_eq!(
        (sum("scheduled"), json!(sum("unsent_"))),
        (
            row["sent"].as_u64().unwrap() + sum("unsent_"),
            row["unsent"].clone()
        ),
        "{row}"
    );
    assert!(
        row["lost"].is_null()
            || (row["sent"] == sum("completed") + sum("lost_") && row["lost"] == sum("lost_")),
        "{row}"
    );
    row
}

#[track_caller]
fn load(sandbox: &Sandbox, arguments: &str) -> Value {
    balanced(&sandbox.json(&format!("load {arguments}"))).clone()
}

#[test]
fn the_sink_gets_every_message_over_each_transport_and_mode() {
    let sandbox = Sandbox::new();
    for (scheme, server, client) in [
        ("udp", "", ""),
        ("udp", "--mode echo", "--mode echo --poisson"),
        (
            "quic",
            "--retry --write-cert c.pem",
            "--ca c.pem --size 5000",
        ),
        ("quic", "", "--insecure --mode echo"),
        ("quic", "--preset solana-tpu", "--preset solana-tpu"),
    ] {
        let (mut sink, address) = sink(&sandbox, &format!("{scheme}://127.0.0.1:0 {server}"));
        let row = load(
            &sandbox,
            &format!(
                "{address} --rate 1k --count 200 --threads 2 --connections 5 --timeout 20s {client}"
            ),
        );
        let is_one_way = scheme == "udp" && client.is_empty();
        assert_eq!(row["sent"], 200, "{client}");
        let completed = if is_one_way { Value::Null } else { json!(200) };
        assert_eq!(row["completed"], completed, "{client}");
        assert_eq!(
            (row["p50_ns"].is_null(), row["handshake_ns"].is_null()),
            (is_one_way, scheme == "udp")
        );
        if is_one_way {
            // No reply says that the sink has read the last datagram.
            std::thread::sleep(std::time::Duration::from_secs(1));
        }
        sink.signal("INT");
        assert_has(&sink.line(), &["Received 200 messages"]);
    }
}

#[test]
fn streams_larger_than_the_windows_and_as_fast_as_possible_all_come_back() {
    let sandbox = Sandbox::new();
    let (_sink, address) = sink(&sandbox, "quic://127.0.0.1:0");
    for (count, size) in [(6, "3M"), (20_000, "200")] {
        assert_eq!(
            load(
                &sandbox,
                &format!(
                    "{address} --insecure --mode echo --rate max --duration 1min --timeout 1min --count {count} --size {size}"
                )
            )["completed"],
            count
        );
    }
}

#[test]
fn aioquic_gets_every_payload_byte_for_byte_after_a_retry() {
    let sandbox = Sandbox::privileged();
    let payloads: Vec<_> = (1..=300_usize)
        .map(|length| {
            hex::encode(
                (0..4 * length)
                    .map(|at| (at * length) as u8)
                    .collect::<Vec<_>>(),
            )
        })
        .collect();
    fs::write(
        sandbox.path("payloads"),
        format!("\u{feff}{}\r\n", payloads.join("\r\n\r\n").to_uppercase()),
    )
    .unwrap();
    // The first test vector of RFC 8032.
    let (seed, public) = (
        "9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60",
        "d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a",
    );
    fs::write(
        sandbox.path("id.json"),
        json!(hex::decode(format!("{seed}{public}")).unwrap()).to_string(),
    )
    .unwrap();
    for (alpn, flags, key) in [
        ("other", "--alpn other --ca cert.pem", ""),
        (
            "solana-tpu",
            "--preset solana-tpu --keypair id.json",
            public,
        ),
    ] {
        let line = format!(
            "{alpn} {} load quic://127.0.0.1:PORT {flags} --payloads payloads --count 300 --timeout 20s --json",
            env!("CARGO_BIN_EXE_taillight")
        );
        let said = sandbox.consume("quic_server.py", &line.split(' ').collect::<Vec<_>>());
        let (report, (streams, keys)) = said
            .split_once("streams")
            .map(|(report, rest)| (report, rest.split_once("keys").unwrap()))
            .unwrap();
        let mut streams: Vec<_> = streams.split_whitespace().collect();
        streams.sort_by_key(|it| it.len());
        assert!(
            streams == payloads
                && keys.trim() == key
                && balanced(&Report(serde_json::from_str(report).unwrap()))["completed"] == 300,
            "{report}{keys}"
        );
    }
}

#[test]
fn sockperfs_server_answers_and_its_client_is_answered() {
    let sandbox = Sandbox::new();
    let (mut sink, address) = sink(&sandbox, "udp://127.0.0.1:0 --header sockperf");
    let port = address.rsplit(':').next().unwrap();
    assert_has(
        &sandbox
            .ok(&format!(
                "sockperf ping-pong -i 127.0.0.1 -p {port} -t 1 --mps 200"
            ))
            .out,
        &["dropped messages = 0", "Summary: Latency"],
    );
    sink.signal("INT");
    sink.code();
    let mut server = sandbox.spawn(&format!(
        "stdbuf -oL sockperf server -i 127.0.0.1 -p {port}"
    ));
    wait_until(|| server.line().contains("to block on socket"));
    assert_eq!(
        load(
            &sandbox,
            &format!("{address} --header sockperf --mode echo --count 200 --timeout 20s")
        )["completed"],
        200
    );
}

#[test]
fn a_stall_shows_as_the_schedule_implies_and_drops_and_repeats_are_counted_exactly() {
    let sandbox = Sandbox::new();
    let against = |fault: &str, flags: &str| {
        let (_server, address) = echo(&sandbox, &format!("./echo {fault}"));
        load(
            &sandbox,
            &format!("{address} --mode echo --rate 500 --count 1000 {flags}"),
        )
    };
    // A tenth of the messages come during the stall, so the slowest hundredth waits for nine tenths of it.
    let stalled = against("stall", "--timeout 20s");
    assert!(
        stalled["completed"] == 1000
            && stalled["max_ns"].as_u64() >= Some(200_000_000)
            && stalled["p99_ns"].as_u64() >= Some(175_000_000),
        "{stalled}"
    );
    assert!(stalled["p50_ns"].as_u64().unwrap() < 100_000_000);
    let dropped = against("drop", "--timeout 3s");
    assert_eq!(
        (&dropped["lost_timed_out"], &dropped["completed"]),
        (&json!(10), &json!(990))
    );
    assert!(matches!(
        against("twice", "--timeout 20s")["duplicates"].as_u64(),
        Some(9 | 10)
    ));
    fs::write(sandbox.path("payloads"), "AAECAw==\nBAUG\n").unwrap();
    assert_eq!(
        against("none", "--payloads payloads --timeout 20s")["completed"],
        1000
    );
}

#[test]
fn a_server_that_is_restarted_is_reconnected_to_and_ctrl_c_gives_the_results() {
    let sandbox = Sandbox::new();
    let (first, address) = sink(&sandbox, "quic://127.0.0.1:0");
    let mut client = sandbox.spawn(&format!(
        "taillight load {address} --insecure --duration 5min -o out.tl --json >results"
    ));
    // The sender's thread starts once it has connected, after the main thread and the recording's writer.
    let has_connected = |pid: u32| sandbox.number(&format!("ls /proc/{pid}/task | wc -l")) >= 3.0;
    wait_until(|| has_connected(client.child.id()));
    drop(first);
    std::thread::sleep(std::time::Duration::from_millis(300));
    let (mut second, _) = sink(&sandbox, &address);
    let switches = || {
        sandbox.number(&format!(
            "awk '/^voluntary/ {{print $2}}' /proc/{}/status",
            second.child.id()
        ))
    };
    // The sink wakes for each message, and only 20 times a second while it is idle.
    wait_until(|| switches() > 500.0);
    client.signal("INT");
    assert_eq!(client.code(), Some(130));
    let results =
        Report(serde_json::from_slice(&fs::read(sandbox.path("results")).unwrap()).unwrap());
    let row = balanced(&results);
    assert!(
        row["reconnects"] == 1 && row["outage_ns"].as_u64() >= Some(300_000_000),
        "{row}"
    );
    assert_eq!(
        sandbox.report("out.tl --view requests").row("message")["count"],
        row["completed"]
    );
    second.signal("INT");
    assert_has(&second.line(), &["over 1 connection"]);
}

#[test]
fn a_sweep_ends_with_the_highest_rate_that_met_its_objective() {
    let sandbox = Sandbox::new();
    let (_server, address) = echo(&sandbox, "./echo drop");
    let said = sandbox
        .ok(&format!(
            "taillight load {address} --mode echo --rate 100..300:100 --count 45 --timeout 3s --slo 'p99 < 3s'"
        ))
        .out;
    assert_has(
        &said,
        &["missed", "The highest rate that met p99 < 3s is 200/s"],
    );
}

#[test]
fn ranks_share_out_the_messages_and_their_results_merge() {
    let sandbox = Sandbox::new();
    let (_server, address) = echo(&sandbox, "./echo none");
    let said = sandbox
        .ok(&format!(
            "mpirun --oversubscribe -n 3 taillight load {address} --mode echo --count 100 --timeout 20s -o run --json"
        ))
        .out;
    assert_eq!(
        balanced(&Report(serde_json::from_str(&said).unwrap()))["completed"],
        100
    );
    let events = sandbox.report("run --view events --rank 1");
    assert!(!events.rows().is_empty());
    for row in events.rows() {
        assert_eq!(row["id"].as_u64().unwrap() % 3, 1, "{row}");
    }
    assert_eq!(sandbox.report("run --view requests").count("message"), 100);
    assert_eq!(
        load(&sandbox, &format!("{address} --count 100 --shard 2/3"))["sent"],
        33
    );
}

#[test]
fn why_explains_a_slow_message_by_what_the_server_did() {
    let sandbox = Sandbox::new();
    let (mut server, address) = echo(&sandbox, "taillight record -o server.tl ./echo work");
    sandbox.ok(&format!("taillight load {address} --mode echo --rate 500 --count 800 --timeout 20s -o load.tl; taillight load {address} --size 1 --count 1"));
    assert_eq!(server.code(), Some(0));
    let (alone, both) = (
        sandbox.json("why load.tl"),
        sandbox.json("why load.tl server.tl"),
    );
    assert_eq!(alone.rows()[0]["causes"][0]["where"], "target");
    let causes = both.rows()[0]["causes"].as_array().unwrap();
    let cause = causes.iter().find(|it| it["kind"] == "code").unwrap();
    assert_has(
        &cause.to_string(),
        &["rebuild_index", "on the server's echo"],
    );
    assert_eq!(
        both.rows()[0]["duration_ns"],
        causes
            .iter()
            .map(|it| it["ns"].as_u64().unwrap())
            .sum::<u64>()
    );
    sandbox.ok("taillight view load.tl server.tl && taillight diff load.tl load.tl");
}

#[test]
fn each_mistake_gives_its_cause() {
    let sandbox = Sandbox::new();
    let (mut sink, quic) = sink(&sandbox, "quic://127.0.0.1:0");
    fs::write(sandbox.path("bad"), "00ff\n\n0x0g\n").unwrap();
    let refuses = |arguments: String, parts: &[&str]| {
        assert_has(
            &sandbox.fails(&format!("taillight load {arguments}"), 1),
            parts,
        )
    };
    refuses(format!("{quic} --insecure --alpn h3"), &["ALPN h3"]);
    refuses(quic.clone(), &["certificate", "--ca"]);
    refuses(format!("{quic} --preset solana-tpu --size 5000"), &["4096"]);
    refuses(format!("{quic} --payloads bad"), &["bad", "line 3"]);
    refuses(
        format!("{quic} --preset solana-tpu --keypair bad"),
        &["bad", "64 bytes"],
    );
    sink.signal("INT");
    sink.code();
    let udp = quic.replace("quic", "udp");
    refuses(format!("{udp} --size 64k"), &["65507"]);
    for arguments in [
        format!("{quic} --insecure"),
        udp.clone(),
        format!("{udp} --mode echo --rate 1"),
        format!("{udp} --rate max"),
    ] {
        refuses(arguments, &["port is closed"]);
    }
    assert_eq!(sandbox.run("taillight load").code, Some(2));
}

#[test]
fn large_messages_and_many_connections_all_complete_over_quic() {
    let sandbox = Sandbox::new();
    let (_sink, address) = sink(&sandbox, "quic://127.0.0.1:0");
    for (flags, count) in [
        ("--size 1M --rate max", 30),
        ("--size 4M --rate max --mode echo", 6),
        ("--connections 500", 500),
    ] {
        let arguments = format!("{address} --insecure {flags} --count {count} --timeout 60s");
        assert_eq!(load(&sandbox, &arguments)["completed"], count, "{flags}");
    }
}

#[test]
fn a_target_that_limits_connections_or_delays_acknowledgements_is_said_to() {
    let sandbox = Sandbox::privileged();
    let load = |alpn: &str, flags: &str| {
        let taillight = env!("CARGO_BIN_EXE_taillight");
        let line = format!(
            "{alpn} {taillight} load quic://127.0.0.1:PORT --alpn {alpn} --insecure {flags} --json"
        );
        let said = sandbox.consume("quic_server.py", &Vec::from_iter(line.split(' ')));
        Report(serde_json::from_str(said.split("streams").next().unwrap()).unwrap())
    };
    let limited = load("limits", "--rate 100 --duration 3s");
    assert!(
        balanced(&limited)["reconnects"].as_u64().unwrap() < 10,
        "{}",
        limited.0
    );
    assert_has(&limited.warnings(), &["closed connections as soon as"]);
    let delayed = load("delays", "--rate 5 --count 10 --timeout 5s");
    assert_has(&delayed.warnings(), &["delays its acknowledgements"]);
}

#[test]
fn the_highest_rate_takes_memory_only_as_it_needs_it() {
    let sandbox = Sandbox::new();
    let (_sink, address) = sink(&sandbox, "udp://127.0.0.1:0 --mode echo");
    let load = format!("taillight load {address} --mode echo --threads 16 --rate max --count 1000");
    let script = "import os, sys; print(os.wait4(os.spawnvp(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)";
    let peak_kb = sandbox.number(&format!("python3 -c '{script}' {load} | tail -1"));
    assert!(peak_kb < 200e3, "{peak_kb}");
}
