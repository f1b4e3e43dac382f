//! Preconditions, parameters and the rest of `algorithm(...)`.

use quadrille_algos::Library;
use quadrille_schedule::{
    BuildError, Case, Catalog, Choice, Collective, Counts, Layout, Placement, Rank,
};

use crate::{assert_fails, case, schedule, schedule_in};

fn declare(options: &str) -> String {
    format!(
        "def f(comm, data, **params):\n    pass\nalgorithm(f, implements = 'reduce', {options})"
    )
}

#[test]
fn each_condition_admits_some_cases_and_refuses_others() {
    let on = |nodes: &[u8]| Case::new(Collective::Reduce, Layout::from_nodes(nodes).unwrap());
    let in_place = on(&[0]).with_placement(Placement::InPlace);
    let counted = |count| on(&[0, 0, 0]).with_counts(Counts::Uniform(count));
    for (condition, met, unmet) in [
        ("balanced", on(&[0, 1, 1, 0]), on(&[0, 0, 1])),
        ("consecutive", on(&[0, 0, 1]), on(&[0, 1, 0])),
        ("multi_node", on(&[0, 1]), on(&[0, 0])),
        ("power_of_two", on(&[0; 4]), on(&[0; 6])),
        ("even", on(&[0; 6]), on(&[0; 3])),
        ("in_place", in_place.clone(), on(&[0])),
        ("out_of_place", on(&[0]), in_place),
        ("divisible", counted(6), counted(7)),
        (
            "lambda case: case.count >= case.size",
            counted(3),
            counted(2),
        ),
        (
            "lambda case: even(case) or case.node_count == 1",
            on(&[0; 3]),
            on(&[0, 0, 1]),
        ),
        (
            "lambda case: case.root == 0",
            on(&[0; 2]),
            Case {
                root: Rank(1),
                ..on(&[0; 2])
            },
        ),
    ] {
        let text = declare(&format!("requires = [{condition}]"));
        assert!(schedule_in(&text, |_| met).is_ok(), "{condition}");
        assert!(
            matches!(
                schedule_in(&text, |_| unmet),
                Err(BuildError::Precondition(_))
            ),
            "{condition}"
        );
    }
}

#[test]
fn conditions_shape_the_schedule() {
    let narrow = schedule(&declare("requires = [commutative, divisible, balanced]"), 4).unwrap();
    assert!(narrow.spec().commutative && narrow.reads().layout);
    assert_eq!(narrow.case().granule(), 4);
    let plain = schedule(&declare("requires = [even]"), 4).unwrap();
    assert!(!plain.spec().commutative && !plain.reads().layout);
    assert_eq!(
        schedule(&declare("requires = [lambda case: case.count > 0]"), 2).unwrap_err(),
        BuildError::NeedsCounts
    );
}

#[test]
fn an_unmet_condition_is_named_and_can_be_waived() {
    let (library, choice, odd) = (
        Library::new(),
        Choice::named("allreduce/two_level"),
        case(Collective::Allreduce, 3),
    );
    assert_fails(
        library.draft(&choice, &odd),
        &["equally many ranks on every node (`balanced`)"],
    );
    assert!(library.precondition_reads(&choice, &odd).unwrap().layout);
    let waiving = |index| library.waiving(&choice.name, index).unwrap();
    assert!(waiving(0).draft(&choice, &odd).is_err());
    assert!(waiving(1).draft(&choice, &odd).is_ok());
}

#[test]
fn parameters_have_defaults_and_types() {
    let library = Library::new();
    library.define("p.star", "def f(comm, radix, fast):\n    fail(radix, fast)\nalgorithm(f, 'barrier', params = {'radix': [4, 2], 'fast': True})").unwrap();
    let case = case(Collective::Barrier, 2);
    let draft = |choice: &str| library.draft(&choice.parse().unwrap(), &case);
    assert_fails(draft("p.star"), &["4 True"]);
    assert_fails(draft("p.star(radix=7, fast=false)"), &["7 False"]);
    assert_fails(draft("p.star(radix=wide)"), &["values such as 4, 2"]);
    assert_fails(draft("p.star(k=2)"), &["no parameter `k`", "`radix`"]);
}

#[test]
fn a_description_has_all_that_was_declared() {
    let text = "def few(case):\n    return True\n\
                def f(comm, data):\n    \"\"\"Does it.\n\n    At length.\"\"\"\n    pass\n\
                algorithm(f, implements = 'MPI_Gatherv', requires = [even, few], allows = ['writes_input'], levels = ['rack'],\n\
                on_fault = 'mark', rules = 'MPI', cases = [{'ranks': 16, 'ranks_per_node': 8, 'root': 3}, {'layout': [0, 1, 0], 'count': 5}])";
    let described = Library::new().define("d.star", text).unwrap();
    assert_eq!(
        (described.summary.as_str(), described.implements),
        ("Does it.", Collective::Gatherv)
    );
    assert_eq!(
        (described.requires, described.levels),
        (vec!["even".into(), "few".into()], vec!["rack".into()])
    );
    assert!(described.allows.writes_input && !described.allows.needs_buffering);
    assert_eq!(
        (described.on_fault.as_deref(), described.rules.as_deref()),
        (Some("mark"), Some("mpi"))
    );
    let gather = |layout: Result<_, _>| Case::new(Collective::Gatherv, layout.unwrap());
    let first = Case {
        root: Rank(3),
        ..gather(Layout::blocks(16, 8))
    };
    let second = gather(Layout::from_nodes([0, 1, 0])).with_counts(Counts::Uniform(5));
    assert_eq!(described.cases, [first, second]);
}

#[test]
fn bad_declarations_are_explained() {
    for (options, cause) in [
        ("require = []", "did you mean `requires`"),
        ("requires = ['commutative']", "without quotes"),
        ("requires = commutative", "must be a list"),
        ("requires = [lambda case: None]", "True or False"),
        (
            "requires = [lambda case: case.node == 0]",
            "no rank of its own",
        ),
        ("allows = ['races']", "writes-input"),
        ("params = {'k': []}", "at least one value"),
        ("params = {'k': [1.5]}", "not this float"),
        ("on_fault = 'retry'", "abort, return"),
        ("steps = '1'", "both `steps` and `bytes`"),
        ("cases = [{'rank': 4}]", "did you mean `ranks`"),
        ("cases = [{'ranks': 1000000000}]", "limit"),
        ("cases = [{'ranks': 2, 'root': 2}]", "root 2"),
    ] {
        assert_fails(schedule(&declare(options), 2), &["test.star", cause]);
    }
    assert_fails(schedule("", 2), &["declares no algorithm"]);
    assert_fails(
        schedule("def f(comm):\n    pass\nalgorithm(f, 'scan')", 2),
        &["test.star:3:1", "(comm, data)"],
    );
    assert_fails(
        schedule("def f(comm):\n    pass\nalgorithm(f, 'sum')", 2),
        &["not a collective"],
    );
    assert_fails(
        schedule("def f(comm):\n    pass\nprogram(f)\nprogram(f)", 2),
        &["test.star:4:1", "only one"],
    );
}
