//! Which cells lists make, and which of them are compared.

use rdmeter_record::{Lists, Plan, Record, Test};

fn plan(test: Test, flags: &str) -> Plan {
    Plan::new(test, &Lists::parse(flags).unwrap(), false, 7).unwrap()
}

fn pairs(flags: &str) -> Vec<String> {
    let plan = plan(Test::Lat, flags);
    let record = Record::new(&plan);
    let label = |cell: usize| record.label(&record.cells[cell]);
    plan.pairs
        .iter()
        .map(|pair| format!("{} > {}", label(pair.baseline), label(pair.candidate)))
        .collect()
}

#[test]
fn each_value_is_compared_with_the_first_all_else_equal() {
    assert_eq!(
        pairs("wait=poll,event,adaptive"),
        ["wait poll > wait event", "wait poll > wait adaptive"]
    );
    assert_eq!(
        pairs("size=1,2 wait=poll,event"),
        ["size 1, wait poll > size 1, wait event", "size 2, wait poll > size 2, wait event"]
    );
    assert_eq!(pairs("inline=on,off wait=poll,event").len(), 4);
    assert_eq!(pairs("wait=poll,poll").len(), 1);
    assert_eq!(pairs("size=64,64,128 wait=poll").len(), 1);
    assert_eq!(pairs("op=write,fetch-add size=64,8 wait=poll"), [""; 0]);
}

#[test]
fn a_list_that_a_cell_ignores_adds_no_cell_and_loses_no_comparison() {
    assert_eq!(
        pairs("transport=tcp,verbs inline=on,off wait=poll"),
        [
            "transport tcp > transport verbs, inline on",
            "transport tcp > transport verbs, inline off",
            "transport verbs, inline on > transport verbs, inline off",
        ]
    );
}

#[test]
fn a_size_has_the_same_settings_alone_as_in_a_sweep() {
    for test in [Test::Lat, Test::Bw, Test::Rpc] {
        let sweep = plan(test, "size=1..4M wait=poll,event");
        assert_eq!(sweep.sweeps.iter().map(Vec::len).collect::<Vec<_>>(), [23, 23]);
        for cell in sweep.cells {
            let alone = format!("size={} wait={}", cell.size.unwrap(), cell.wait.unwrap());
            assert_eq!(plan(test, &alone).cells, [cell]);
        }
    }
}

#[test]
fn variables_multiply() {
    let cells = plan(Test::Bw, "env=A=1,2 env=B=,x=y").cells;
    let shown: Vec<String> =
        cells.iter().map(|cell| cell.env.as_ref().unwrap().to_string()).collect();
    assert_eq!(shown, ["A=1 B=", "A=1 B=x=y", "A=2 B=", "A=2 B=x=y"]);
}

#[test]
fn every_round_has_every_cell_in_an_order_that_the_seed_decides() {
    let mut plan = plan(Test::Lat, "size=1..8");
    let order: Vec<_> = plan.order().collect();
    for (number, round) in (0..).zip(order.chunks(12)) {
        assert!((0..12).all(|cell| round.contains(&(number, cell))));
    }
    assert!(order.len() == 120 && plan.order().eq(order.clone()));
    plan.seed += 1;
    assert!(plan.order().ne(order));
}
