//! Wrong usage, saving and interruption.

use std::process::Stdio;

use rdmeter_record::Record;

use crate::common::*;

#[test]
fn wrong_usage_exits_2_with_the_remedy() {
    for (arguments, remedy) in [
        ("lat --wait evnet", "did you mean 'event'?"),
        ("lat --wiat event", "a similar argument exists: '--wait'"),
        ("docter", "a similar subcommand exists: 'doctor'"),
        ("lat me@node2", "ssh://[user@]host"),
        ("serve --max-size big", "'--max-size <BYTES>': 'big' is not a size"),
        ("lat --wait spin", "as in spin:20us"),
        ("lat --size 0", "from 1 to 1G"),
        ("lat --rounds 0", "--rounds"),
        ("lat --time 1s --count 5", "cannot be used with"),
        ("lat --transport tcp --measure completion", "use --measure pingpong"),
        ("lat --transport tcp --op read", "use --op send"),
        ("lat --qp ud --op write", "use --op send, or --qp rc"),
        ("lat --qp uc --op read", "use --qp rc"),
        ("lat --op write --measure pingpong --wait event", "use --op write-imm"),
        ("lat --op read --measure delivery", "use --measure completion"),
        ("lat --wait adaptive:20", "from 0% to 100%"),
        ("rpc --op read", "use --op send"),
        ("rpc --transport udp --response-size 64K", "at most 65507 bytes"),
        ("rpc --transport udp --depth 200", "lower --depth"),
        ("rpc --rate 1M --arrivals burst:32@5us", "before the last has ended"),
        ("bw --op write --solicit-every 4", "use --op send or write-imm"),
        ("bw --depth 8 --signal-every 9", "raise --depth"),
        (
            "bw --size 1..1G --depth 1,2,3,4,5,6,7,8 --qps 1,2,3,4,5,6,7 --batch 1,2,3,4,5,6",
            "10000",
        ),
        ("lab --fault link0:both:delay=1ms -- true", "--links"),
    ] {
        assert_eq!(rdmeter(arguments).run().exits(2).says(remedy).output, "", "{arguments}");
    }
}

#[test]
fn a_file_that_cannot_be_saved_is_refused_before_anything_runs() {
    rdmeter("lat --transport shm --time 1h -o /nonexistent/a.json").run().exits(1).says("a.json");
}

#[test]
fn a_cpu_that_is_not_there_fails_with_its_number() {
    rdmeter("lat --transport shm --cpu 1000").run().exits(1).says("1000");
}

#[test]
fn an_interrupted_experiment_keeps_its_runs_and_leaves_no_worker() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.json"), "older").unwrap();
    let mut command =
        rdmeter("lat --transport shm --wait event --rounds 9999 --time 50ms -o a.json");
    let child = command.current_dir(&folder).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let (child, mut workers) = (child.unwrap(), std::collections::BTreeSet::new());
    eventually("three runs start", || {
        workers.extend(children(child.id()));
        workers.len() >= 6
    });
    signal(child.id(), libc::SIGINT);
    Ran::from(child.wait_with_output().unwrap()).exits(1).says("interrupted");
    let saved = std::fs::read_to_string(folder.path().join("a.json")).unwrap();
    assert!(serde_json::from_str::<Record>(&saved).unwrap().cells[0].runs.len() >= 2);
    assert_eq!(std::fs::read_to_string(folder.path().join("a.json.~1~")).unwrap(), "older");
    assert!(!workers.into_iter().any(is_running));
}

#[test]
fn workers_die_with_a_controller_that_is_killed() {
    let mut child = rdmeter("lat --transport shm --wait event --time 1h").spawn().unwrap();
    eventually("both workers start", || children(child.id()).len() == 2);
    let workers = children(child.id());
    child.kill().unwrap();
    child.wait().unwrap();
    eventually("the workers end", || !workers.iter().copied().any(is_running));
}

#[test]
fn saving_keeps_a_files_mode_and_what_standard_output_already_holds() {
    use std::os::unix::fs::PermissionsExt;
    let run = |to: &str| {
        rdmeter(&format!("lat --transport shm --wait event --rounds 1 --count 5 -o {to}"))
    };
    let private = tempfile::NamedTempFile::new().unwrap();
    run(private.path().to_str().unwrap()).run().exits(0);
    assert_eq!(private.path().metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let log = std::fs::File::options().append(true).open(&private).unwrap();
    run("/dev/stdout").stdout(log).run().exits(0);
    assert_eq!(std::fs::read_to_string(&private).unwrap().matches("{\"format\"").count(), 2);
    run(&"x".repeat(300)).run().exits(1).says("name a file");
}

#[test]
fn man_pages_and_completions_have_every_command_that_is_not_hidden() {
    let folder = tempfile::tempdir().unwrap();
    rdmeter("generate").arg(folder.path()).run().exits(0);
    let read = |path: &str| std::fs::read_to_string(folder.path().join(path));
    assert!(
        read("man/man1/rdmeter-lat.1").unwrap().contains("peer\\-wait")
            && read("man/man1/rdmeter-worker.1").is_err()
    );
    let complete = "source bash-completion/completions/rdmeter; COMP_WORDS=(rdmeter w); COMP_CWORD=1; _rdmeter rdmeter w rdmeter; echo ${COMPREPLY[*]}";
    assert_eq!(
        std::process::Command::new("bash").args(["-c", complete]).current_dir(&folder).run().output,
        "watch\n"
    );
}
