//! Parallel jobs: recording them, and reading their folders.

use serde_json::json;

use crate::sandbox::{Report, Sandbox, assert_has, checkout, fields, is_root, shared_data, skip};

const MPIRUN: &str =
    "mpirun --oversubscribe --bind-to none --mca btl self,vader --mca mpi_yield_when_idle 0 -n 2";

#[test]
fn perflows_own_files_read_with_their_exact_counts() {
    let Some(folder) = shared_data("pflw") else {
        return;
    };
    let sandbox = Sandbox::privileged();
    let ranks = sandbox.report(&format!("{folder} --view ranks"));
    assert_eq!(
        (&ranks.rows()[0]["name"], &ranks.rows()[0]["self_by_rank"]),
        (&json!("relax"), &json!([350, 1059]))
    );
    assert_eq!(
        [0, 1].map(|rank| ranks.0["ranks"][rank]["samples"].clone()),
        [1346, 1343]
    );
    let entries = |rank| {
        taillight_sampler::pflw::Header::read(
            format!("{folder}/perflow_mpi_rank_{rank}.pflw").as_ref(),
        )
        .unwrap()
        .entries
    };
    assert_eq!([0, 1].map(entries), [103, 39]);
}

#[test]
fn a_three_to_one_imbalance_under_open_mpi_is_measured_within_a_tenth() {
    let sandbox = Sandbox::new();
    sandbox.compile("mpicc", "ranks", "-O2");
    sandbox.ok(&format!("{MPIRUN} taillight record -o run -- ./ranks"));
    sandbox.ok(&format!(
        "{MPIRUN} -x LD_PRELOAD=$BUILT/libtaillight_sampler.so -x TAILLIGHT_SAMPLER_FOLDER=embedded ./ranks"
    ));
    for folder in ["run", "embedded"] {
        let ranks = sandbox.report(&format!("{folder} --view ranks"));
        let row = &ranks.rows()[0];
        assert_eq!(
            fields(row),
            "name self_by_rank min mean max imbalance max_rank in_mpi total_by_rank total_imbalance"
        );
        let ratio =
            row["self_by_rank"][1].as_f64().unwrap() / row["self_by_rank"][0].as_f64().unwrap();
        assert!(
            row["name"] == "relax"
                && (2.7..=3.3).contains(&ratio)
                && ranks.0["stragglers"] == json!([1]),
            "{}",
            ranks.0
        );
        assert!(
            ranks.0["ranks"][0]["mpi_samples"].as_u64()
                > ranks.0["ranks"][1]["mpi_samples"].as_u64()
        );
    }
    let ranks = sandbox.report("run --view ranks");
    let late = &ranks.0["late"][0];
    assert_eq!(
        [&late["call"], &late["rank"], &late["where"]],
        [&json!("MPI_Barrier"), &json!(1), &json!("relax")]
    );
    assert!(late["ns"].as_f64() > Some(0.5e9), "{late}");
    let main = ranks.row("main");
    assert!(main["total_by_rank"][1].as_u64() >= ranks.row("relax")["self_by_rank"][1].as_u64());
    let host = sandbox.ok("uname -n").out;
    assert_has(
        &sandbox.ok("taillight report run --view ranks").out,
        &[
            &format!("rank 1 on {}", host.trim()),
            "inside MPI",
            "Rank 1 came last to MPI_Barrier",
        ],
    );
    sandbox.ok("taillight view run");
    assert_has(
        &sandbox.consume("page.js", &["taillight.html", "read"]),
        &["Ranks", "The slowest is rank 1"],
    );
    sandbox
        .ok("mv taillight.html page.html && taillight report run --view ranks --json > ranks.json");
    crate::page::check_in_browsers(&sandbox, "ranks");
}

#[test]
fn a_fortran_job_is_recorded_too() {
    let sandbox = Sandbox::new();
    sandbox.ok(&format!(
        "mpif90 -O2 -g -Wall -Werror -fno-inline $EXAMPLES/heat.f90 -o heat && {MPIRUN} taillight record ./heat"
    ));
    let ranks = sandbox.report("--view ranks");
    assert!(
        ranks.rows()[0]["name"]
            .as_str()
            .unwrap()
            .starts_with("relax")
            && ranks.rows()[0]["max_rank"] == 1,
        "{}",
        ranks.0
    );
}

#[test]
fn missing_cut_and_stale_ranks_are_named_and_the_rest_are_merged() {
    let sandbox = Sandbox::with("nested");
    sandbox.ok(
        "for rank in 0 1 3 4; do PMI_RANK=$rank PMI_SIZE=7 taillight record -o run ./nested; done",
    );
    sandbox.ok("SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=9 taillight record -o run ./nested && truncate -s 5 run/rank-3.tl && truncate -s -20 run/rank-4.tl");
    let calls = sandbox.report("run --view calls");
    assert_eq!(
        (
            calls.count("leaf"),
            calls.is_complete(),
            sandbox.report("run --view calls --rank 1").count("leaf")
        ),
        (9, false, 3)
    );
    assert_has(
        &calls.warnings(),
        &[
            "missing: ranks 2,6",
            "rank-3.tl is left out",
            "rank 4: the file has no end",
            "rank-5.tl is left out: it is of another run",
        ],
    );
    assert_has(
        &sandbox.fails("taillight report run --rank 2", 1),
        &["0, 1, 4"],
    );
    sandbox.ok("SLURM_PROCID=0 SLURM_JOB_ID=1 taillight record -o batch true && test -f batch");
}

#[test]
fn another_hosts_times_are_not_taken_for_this_ones() {
    use taillight_recording::{Definition, EventSource, Writer};
    let sandbox = Sandbox::with("nested");
    sandbox.ok("PMI_RANK=0 taillight record -o run ./nested && sleep 2 && PMI_RANK=1 taillight record -o run ./nested");
    let length = || {
        sandbox.report("run").0["run"]["duration_ns"]
            .as_u64()
            .unwrap()
    };
    let (on_one_clock, path) = (length(), sandbox.path("run/rank-1.tl"));
    let reader = EventSource::open(&path).unwrap();
    let (mut definitions, mut bytes) = (reader.definitions.clone(), Vec::new());
    definitions.run.boot_id = "another".into();
    let mut writer = Writer::new(&mut bytes).unwrap();
    definitions
        .into_list()
        .for_each(|it: Definition| writer.define(&it).unwrap());
    reader
        .stored(|_| true)
        .for_each(|chunk| writer.append(&chunk.unwrap()).unwrap());
    writer.finish().unwrap();
    std::fs::write(path, bytes).unwrap();
    assert!(length() + 2_000_000_000 <= on_one_clock);
    assert_has(&sandbox.report("run").warnings(), &["clocks differ"]);
}

#[test]
fn ranks_are_known_by_each_launchers_variables_and_by_no_step_of_slurms() {
    let sandbox = Sandbox::with("nested");
    let open_mpi = "PMIX_NAMESPACE=a SLURM_JOB_ID=7 OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_RANK";
    let slurm = "SLURM_JOB_ID=7 SLURM_STEP_NUM_TASKS=2 SLURM_PROCID";
    for (index, (first, second, ranks)) in [
        (
            format!("{open_mpi}=0"),
            format!("SLURM_STEP_ID=0 {open_mpi}=1"),
            2,
        ),
        ("PMIX_RANK=0".into(), "PMIX_RANK=1".into(), 2),
        (
            "PALS_APID=x PALS_RANKID=0".into(),
            "PALS_APID=x PALS_RANKID=1".into(),
            2,
        ),
        (
            "PALS_APID=x PALS_RANKID=0".into(),
            "PALS_APID=y PALS_RANKID=1".into(),
            1,
        ),
        (
            format!("SLURM_STEP_ID=0 {slurm}=0"),
            format!("SLURM_STEP_ID=1 {slurm}=1"),
            1,
        ),
    ]
    .into_iter()
    .enumerate()
    {
        for variables in [&first, &second] {
            sandbox.ok(&format!(
                "{variables} taillight record -o job{index} ./nested"
            ));
        }
        assert_eq!(
            sandbox.report(&format!("job{index}")).0["run"]["ranks"],
            ranks,
            "{second}"
        );
    }
}

/// Checks a recording of `ranks.c` on two ranks.
fn assert_rank_1_is_the_straggler(sandbox: &Sandbox, recording: &str) -> Report {
    let ranks = sandbox.report(&format!("{recording} --view ranks"));
    let relax = &ranks.row("relax")["self_by_rank"];
    let ratio = relax[1].as_f64().unwrap() / relax[0].as_f64().unwrap();
    assert!(
        (2.5..3.5).contains(&ratio) && ranks.0["stragglers"] == json!([1]),
        "{}",
        ranks.0
    );
    ranks
}

#[test]
fn ranks_are_known_under_mpich_and_with_record_before_the_launcher() {
    let sandbox = Sandbox::new();
    sandbox.compile("mpicc.mpich", "ranks", "-O2");
    sandbox.ok("mpiexec.mpich -n 2 taillight record -o each -- ./ranks");
    sandbox.ok("taillight record -o mpich.tl -- mpiexec.mpich -n 2 ./ranks");
    sandbox.compile("mpicc", "ranks", "-O2");
    sandbox.ok(&format!("taillight record -o open.tl -- {MPIRUN} ./ranks"));
    for recording in ["each", "mpich.tl", "open.tl"] {
        assert_rank_1_is_the_straggler(&sandbox, recording);
    }
}

#[test]
fn slurm_runs_a_job_on_two_hosts_with_clocks_of_their_own() {
    if !is_root() {
        return skip("only root may make the hosts' namespaces");
    }
    let sandbox = Sandbox::privileged();
    sandbox.compile("mpicc", "ranks", "-O2");
    // Under `sbatch`, Open MPI starts the second rank in a Slurm step, and the first outside any.
    let script = r#"sbatch --wait -N2 --wrap "mpirun --allow-run-as-root --bind-to none --mca btl self,tcp taillight record -o batch -- ./ranks""#;
    let slurm = checkout("target/slurm");
    sandbox.ok(&format!(
        "timeout -s KILL 120 $PROGRAMS/slurm-cluster {slurm} '{script}'"
    ));
    let ranks = assert_rank_1_is_the_straggler(&sandbox, "batch");
    assert_eq!(
        [0, 1].map(|rank| ranks.0["ranks"][rank]["host"].clone()),
        ["node1", "node2"]
    );
    assert_has(&ranks.warnings(), &["clocks differ"]);
}
