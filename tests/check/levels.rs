//! What the sweep covers of levels besides the node, and what it says of that.

use crate::common::{folder_with, line_in};
use crate::{Ran, with_file};

/// An allreduce that does nothing where `condition` holds.
fn wrong_if(condition: &str, level: &str) -> String {
    format!(
        "def f(comm, data):\n    units = [comm.unit_of('{level}', rank) for rank in range(comm.size)]\n    \
         if not ({condition}):\n        comm.allreduce(data, algorithm = 'recursive_doubling')\n\
         algorithm(f, implements = 'allreduce', requires = [commutative, in_place], levels = ['{level}'])\n"
    )
}

/// Also runs the command that is said to repeat the fault.
#[track_caller]
fn assert_found(condition: &str, level: &str) {
    let folder = folder_with("f.star", &wrong_if(condition, level));
    let report = line_in(folder.path(), "check f.star --json");
    let report = report.assert_status(1).json();
    let repeat = report["findings"][0]["repeat"].as_str().unwrap();
    line_in(folder.path(), repeat.trim_start_matches("quadrille")).assert_status(1);
}

#[test]
fn every_division_of_up_to_six_ranks_is_tried() {
    assert_found("comm.node_count == 1 and max(units) == 2", "socket");
    assert_found(
        "units == [0, 1, 2, 0, 3, 1] and comm.ranks_on(0) == [0, 2, 3]",
        "socket",
    );
    assert_found(
        "units == [0, 1, 1, 0, 2, 1] and comm.node_count == 5",
        "rack",
    );
}

#[test]
fn more_than_two_units_are_sampled_above() {
    assert_found(
        "comm.size > 8 and max(units) + 1 == 3 * comm.node_count",
        "socket",
    );
}

#[test]
fn the_presets_are_tried() {
    assert_found(
        "comm.node_count == 1 and units == [0] * 4 + [1] * 4",
        "socket",
    );
    assert_found("comm.node_count == 18 and max(units) == 35", "socket");
    assert_found("comm.node_count == 36 and max(units) == 1", "domain");
    assert_found(
        "comm.size == 512 and units[31:33] == [0, 1] and units[-1] == 15",
        "row",
    );
}

#[test]
fn a_level_is_varied_at_a_size_that_only_a_preset_has() {
    assert_found(
        "comm.size == 72 and comm.node_count > 1 and max(units) == 0",
        "rack",
    );
    let text = wrong_if("False", "rack").replace("in_place]", "lambda comm: comm.size == 72]");
    let ran = with_file(
        "f.star",
        &text.replace("[commutative,", "[commutative, in_place,"),
        "check f.star",
    );
    assert!(
        ran.assert_status(0)
            .stdout
            .contains("up to 6 ranks, and ONLY in a sample"),
        "{}",
        ran.stdout
    );
}

#[test]
fn the_summary_says_what_was_exhaustive_in_every_form() {
    let folder = folder_with("f.star", &wrong_if("False", "socket"));
    let json = line_in(folder.path(), "check f.star --json --html page.html");
    let page = std::fs::read_to_string(folder.path().join("page.html")).unwrap();
    for text in [&json.assert_status(0).stdout, &page] {
        assert!(
            text.contains("every layout of nodes up to 8 ranks"),
            "{text}"
        );
        assert!(
            text.contains("in every way up to 6 ranks, and ONLY in a sample"),
            "{text}"
        );
    }
    let given = |flags: &str| -> Ran {
        with_file(
            "f.star",
            &wrong_if("False", "socket"),
            &format!("check f.star {flags}"),
        )
    };
    assert!(given("--layout 0,0,0,1").stdout.contains("in every way"));
    assert!(
        given("--layout 0,0,0,0,1,1,1,1,1")
            .stdout
            .contains("ONLY in a sample")
    );
    assert!(!given("--topo dgx-h100").stdout.contains("ways"));
}
