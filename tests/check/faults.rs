//! `--faults` and `--policy`.

use crate::msccl::PAIR;
use crate::{quadrille, quadrille_in, with_file};

#[test]
fn one_rank_errors_fails_only_with_faults_and_its_fix_passes() {
    let bug = "check examples/bugs/one_rank_errors.star --json";
    assert_eq!(quadrille(bug).status, 0);
    let ran = quadrille(&format!("{bug} --faults"));
    let json = ran.json();
    assert_eq!(ran.status, 1);
    assert_eq!(json["findings"][0]["kind"], "hang-on-fault");
    let repeat = json["findings"][0]["repeat"].as_str().unwrap();
    assert!(repeat.contains("--ranks 2"), "{repeat}");
    let again = quadrille(&format!("{} --json", &repeat["quadrille ".len()..]));
    assert_eq!(again.json()["findings"], json["findings"]);

    assert_eq!(quadrille(&format!("{bug} --policy Abort")).status, 0);
    let fixed = "check examples/bugs/one_rank_errors_fixed.star --faults --strict";
    assert_eq!(quadrille(fixed).status, 0);
}

#[test]
fn each_policy_has_its_own_findings() {
    let both = "hang-on-fault+silent-corruption";
    #[rustfmt::skip]
    let cases = [
        ("allreduce/ring --ranks 3 --faults", ""),
        ("allreduce/ring --ranks 3 --policy return", both),
        ("allreduce/ring --ranks 3 --policy mark", "hang-on-fault"),
        ("allreduce/ring --ranks 3 --policy shrink --in-place", "silent-corruption"),
        ("allreduce/ring --policy shrink --out-of-place", ""),
        ("allgather/ring --ranks 3 --policy shrink --in-place", ""),
        ("barrier/dissemination --ranks 3 --policy return", "hang-on-fault"),
        ("examples/two_level.star --layout 0,0,1,1 --policy return", both),
        ("examples/two_level.star --layout 0,0,1,1 --policy mark", "hang-on-fault"),
        ("examples/two_level.star --layout 0,0,1,1 --policy shrink --out-of-place", "selection"),
        ("examples/training_step.star --ranks 4 --faults", ""),
        ("examples/training_step.star --ranks 4 --policy mark", "hang-on-fault"),
        ("examples/training_step.star --ranks 4 --policy shrink", "selection"),
    ];
    for (arguments, kinds) in cases {
        let ran = quadrille(&format!("check {arguments} --json"));
        let expected = (i32::from(!kinds.is_empty()), kinds);
        assert_eq!((ran.status, &*ran.kinds()), expected, "{arguments}");
    }
}

#[test]
fn a_retry_is_spoilt_by_a_sub_collective_that_borrows_the_input() {
    let borrower = "
def borrower(comm, input, output):
    mine, saved = output.chunks(comm.size)[comm.rank], comm.scratch(like = input)
    copy(input, saved)
    copy(saved, mine)
    comm.allgather(mine, output, algorithm = 'ring')

algorithm(borrower, implements = 'allgather')
";
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("borrower.star"), borrower).unwrap();
    for (inner, kinds) in [("ring", ""), ("borrower.star", "silent-corruption")] {
        let outer = format!(
            "def outer(comm, input, output):
    comm.allgather(input, output, algorithm = '{inner}')

algorithm(outer, implements = 'allgather')"
        );
        std::fs::write(folder.path().join("outer.star"), outer).unwrap();
        let command = "check outer.star --ranks 3 --in-place --policy shrink --json";
        let ran = quadrille_in(folder.path(), &Vec::from_iter(command.split(' ')));
        assert_eq!(ran.kinds(), kinds, "{inner}");
    }
}

#[test]
fn an_msccl_file_is_tried_too_and_cannot_shrink() {
    let file = PAIR.replace("Simple", "LL");
    let check = |flags| with_file("pair.xml", &file, &format!("check pair.xml --json {flags}"));
    assert_eq!(check("--faults").status, 0);
    assert_eq!(check("--policy mark").kinds(), "hang-on-fault");
    assert!(check("--policy shrink").kinds().ends_with("selection"));
}

#[test]
fn an_unknown_policy_is_refused_with_the_known_ones() {
    quadrille("check allreduce/ring --policy retry").assert_refused("return, mark, abort, shrink");
}
