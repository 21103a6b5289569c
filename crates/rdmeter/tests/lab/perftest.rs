//! `perftest` against Debian's binaries, in both roles.

use rdmeter_record::perftest::TOOLS;

use crate::common::perftest::*;
use crate::common::*;
use crate::guest::turn;

const OURS: &str = "rdmeter perftest";
const STOCK: &str = "";
/// The server's and then the client's.
const BOTH_ROLES: [[&str; 2]; 2] = [[STOCK, OURS], [OURS, STOCK]];

/// What the server and the client did. On 6.1 the device does not compete with two ends that poll.
fn try_pair(fault: &str, [server, client]: [&str; 2], line: &str) -> [Ran; 2] {
    let script = format!(
        "timeout 150 {server} {line} -F -d rxe0b >/tmp/printed 2>/tmp/remarked & server=$!
        until ss -ltn | grep -q :18515 || rdma resource show cm_id | grep -q LISTEN || ! kill -0 $server; do sleep 0.05; done
        timeout -s KILL 150 {client} {line} -F -d rxe0a $LAB_LINK0_B || code=$?
        wait $server || its_code=$?
        printf '\\f%s\\f%s\\f' ${{its_code:-0}} \"$(cat /tmp/remarked)\"; cat /tmp/printed; exit ${{code:-0}}"
    );
    let ran = turn().run_impaired("6.1", &format!("link0:{fault}"), &script);
    let [output, code, remarked, printed] = ran.output.split('\x0c').collect::<Vec<_>>()[..] else {
        panic!("{ran:?}")
    };
    [
        Ran { code: code.parse().unwrap(), output: printed.into(), errors: remarked.into() },
        Ran { output: output.into(), ..ran },
    ]
}

fn pair_with(fault: &str, ends: [&str; 2], line: &str) -> [Ran; 2] {
    // A stall while perftest measures its clock leaves it with no figures, and it says so.
    let has_clocks =
        |both: &[Ran; 2]| !both.iter().any(|ran| ran.errors.contains("Correlation coefficient"));
    (0..4)
        .map(|_| try_pair(fault, ends, line))
        .find(has_clocks)
        .expect("perftest never measured its clock")
}

fn like_perftest(line: &str) -> [Ran; 2] {
    like_perftest_with("both:clear", line)
}

/// Runs it in both roles, checks that each end prints as perftest does in its place, and returns our server and client.
fn like_perftest_with(fault: &str, line: &str) -> [Ran; 2] {
    let [[stock_server, our_client], [our_server, stock_client]] = BOTH_ROLES.map(|ends| {
        let both = pair_with(fault, ends, line);
        assert!(both.iter().all(|ran| ran.code == 0), "{line}, {ends:?}: {both:#?}");
        both
    });
    for (ours, stock) in [(&our_server, &stock_server), (&our_client, &stock_client)] {
        // Under -D the counts differ.
        let masked = |ran: &Ran| {
            let counts = rows(ran)
                .into_iter()
                .filter(|_| line.contains("-D"))
                .map(|row| format!(" {} ", row[1]));
            counts.fold(layout(ran).join("\n"), |text, count| text.replace(&count, " COUNT "))
        };
        // With these, perftest has remarks of its own in the heading.
        if !["-R", "-l", "--reversed"].iter().any(|flag| line.contains(flag)) {
            assert_eq!(masked(ours), masked(stock), "{line}:\n{}\n{}", ours.output, stock.output);
        }
        assert_eq!(rows(ours).len(), rows(stock).len(), "{line}: {ours:?}");
        assert!(
            rows(ours).iter().chain(&rows(stock)).all(|row| row[3] > 0.0 || row[4] > 0.0),
            "{line}: {ours:?} {stock:?}"
        );
    }
    [our_server, our_client]
}

#[test]
fn all_eight_tools_work_in_both_roles_and_print_as_perftest_does() {
    for tool in TOOLS {
        let size = if tool.contains("atomic") { 8 } else { 700 };
        // More than 256, where a write's count of messages comes round.
        let [_, client] = like_perftest(&format!("{tool} -n 300 -s {size}"));
        assert_eq!(row(&client)[..2], [f64::from(size), 300.0], "{tool}");
        client.says("is software");
    }
}

#[test]
fn a_sweep_keeps_its_queue_pairs_from_size_to_size() {
    for (line, sizes) in [
        ("ib_write_lat -a -n 5", 23),
        ("ib_send_lat -a -n 5 -c UD", 10),
        ("ib_send_bw -a -n 150 -c UD -q 2", 10),
        ("ib_write_bw -a -n 5 -b -u 20", 23),
    ] {
        let [_, client] = like_perftest(line);
        let expected: Vec<f64> = (1..=sizes).map(|power| 2f64.powi(power)).collect();
        assert_eq!(rows(&client).iter().map(|row| row[0]).collect::<Vec<_>>(), expected, "{line}");
    }
}

#[test]
fn timed_runs_end_together() {
    for line in [
        "ib_write_lat -D 1",
        "ib_send_lat -D 1",
        "ib_read_lat -D 1 --cpu_util",
        "ib_send_bw -D 4 -s 1K",
        "ib_send_bw -D 1 -b -s 64",
        "ib_write_bw -D 1 -b -s 64 --cpu_util",
    ] {
        like_perftest(line);
    }
}

#[test]
fn queues_take_every_shape() {
    for line in [
        "ib_write_bw -s 64 -n 320 -q 3 -t 32 -l 8 -Q 4 -m 512 -u 16 -S 1 --tclass 32 -x 1 -i 1",
        "ib_write_bw -s 2K -n 200 -c UC --perform_warm_up -Q 1",
        "ib_send_bw -s 3K -n 200 -q 2 -b -r 64",
        "ib_send_bw -s 64 -n 200 -c UC --reversed",
        "ib_send_lat -n 50 -t 16 -Q 8",
        "ib_read_lat -n 50 -e -o 2",
        "ib_atomic_bw -n 200 -A CMP_AND_SWAP -q 2 -b",
    ] {
        like_perftest(line);
    }
}

/// perftest's layout changes at 0.1 Gb/s, about the guest's own speed, so the link is held below it.
#[test]
fn a_slow_stream_in_gigabits_prints_as_perftest_does() {
    like_perftest_with("both:rate=20mbit", "ib_write_bw -s 2K -n 200 -t 8 -u 20 -b --report_gbits");
}

#[test]
fn rdma_cm_connects_to_perftest() {
    for line in [
        "ib_write_lat -R -n 50",
        "ib_read_bw -R -s 4K -n 50 -q 3 -T 32",
        "ib_send_bw -R -s 64 -n 200",
        "ib_atomic_lat -z -n 50",
    ] {
        let [_, client] = like_perftest(line);
        client.says("Data ex. method : rdma_cm");
    }
}

#[test]
fn a_delay_is_halved_in_a_ping_pong_and_whole_in_a_read() {
    let typical = |ran: &Ran| row(ran)[4];
    for ends in BOTH_ROLES {
        for ran in pair_with("return:delay=30ms", ends, "ib_write_lat -n 20 -u 18") {
            assert!((15e3..29e3).contains(&typical(&ran)), "{ran:?}");
        }
    }
    let [_, client] = pair_with("return:delay=30ms", [STOCK, OURS], "ib_read_lat -n 20 -u 18");
    assert!((30e3..58e3).contains(&typical(&client)), "{client:?}");
}

#[test]
fn neither_average_nor_peak_exceeds_a_slow_link() {
    for line in ["ib_send_bw -s 1K -n 400 -t 8", "ib_send_bw -s 1K -D 2 -t 8"] {
        for ran in
            pair_with("forward:rate=2mbit", [OURS, OURS], &format!("{line} -u 20 --report_gbits"))
        {
            let row = row(&ran);
            assert!(row[2] < 0.0021 && (0.0002..0.0021).contains(&row[3]), "{ran:?}");
        }
    }
}

#[test]
fn lost_datagrams_are_counted() {
    let [server, _] = pair_with("forward:loss=20%", [OURS, STOCK], "ib_send_bw -c UD -s 64 -n 400");
    assert!((200.0..390.0).contains(&row(&server)[1]), "{server:?}");
    server.exits(0).says("of the messages to this end were lost");
}

#[test]
fn a_loop_of_real_time_priority_leaves_its_cpu_to_its_supervisor() {
    for priority in [1, 10] {
        let client = format!("chrt -f {priority} taskset -c 1 {OURS}");
        let [_, client] = pair_with("both:clear", [OURS, &client], "ib_read_lat -D 1");
        // Such a loop can starve Soft-RoCE too, which only a supervisor that runs can say.
        assert!(client.code == 0 || client.errors.contains("that were to be timed"), "{client:?}");
    }
    let native = "timeout -s KILL 100 chrt -f 10 rdmeter bw --transport shm --size 64 --cpu 0 --peer-cpu 1 --rounds 1 --json";
    assert!(turn().run("6.1", native).measured().has_figures());
}
