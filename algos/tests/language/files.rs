//! Names, paths and `load`.

use std::fs;

use quadrille_algos::Library;
use quadrille_schedule::{BuildError, Choice, Collective, Schedule, instantiate};

use crate::{assert_fails, case, program};

const RING: &str = include_str!("../../src/starter/allreduce.star");

/// Saves the files in a new folder and builds the first.
fn build_first<T: AsRef<[u8]>>(files: &[(&str, T)]) -> Result<Schedule, BuildError> {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("sub")).unwrap();
    for (name, text) in files {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let (library, name) = (
        Library::new(),
        folder.path().join(files[0].0).display().to_string(),
    );
    let collective = library.describe(&name)?.implements;
    instantiate(&library, &Choice::named(name), &case(collective, 3))
}

#[test]
fn a_file_as_editors_save_it_gives_the_same_schedule() {
    let clean = build_first(&[("ring.star", RING)]).unwrap();
    for (name, text) in [
        (
            "ring.star",
            format!("\u{feff}{}", RING.replace('\n', "\r\n")),
        ),
        ("RING.STAR", RING.replace("    ", "\t")),
        (
            "ring.py",
            format!("\n\n{}", RING.trim_end().replace('\n', "  \n")),
        ),
    ] {
        let saved = build_first(&[(name, text)]).unwrap();
        assert!(
            saved
                .programs()
                .iter()
                .zip(clean.programs())
                .all(|(a, b)| a.ops() == b.ops()),
            "{name}"
        );
    }
}

#[test]
fn a_file_saved_as_utf16_gives_the_same_schedule() {
    let units = [0xfeff].into_iter().chain(RING.encode_utf16());
    let bytes: Vec<u8> = units.flat_map(u16::to_le_bytes).collect();
    let saved = build_first(&[("ring.star", bytes)]).unwrap();
    let clean = build_first(&[("ring.star", RING)]).unwrap();
    assert_eq!(saved.programs()[0].ops(), clean.programs()[0].ops());
}

#[test]
fn unreadable_files_name_the_cause() {
    assert_fails(
        Library::new().describe("no/such.star"),
        &["cannot read `no/such.star`"],
    );
    assert_fails(
        build_first(&[("a.star", b"# caf\xe9")]),
        &["a.star", "not UTF-8"],
    );
    assert_fails(
        build_first(&[("a.star", "#".repeat(2 << 20))]),
        &["a.star", "limit of 1048576 bytes"],
    );
}

#[test]
fn names_take_the_usual_spellings() {
    let library = Library::new();
    for (typed, meant) in [
        (
            "All-Reduce/RecursiveDoubling",
            "allreduce/recursive_doubling",
        ),
        ("bcast/binomial", "broadcast/binomial"),
        ("allgatherv/ring", "allgather/ring"),
        ("reduce_scatter_block/PAT", "reduce_scatter/pat"),
    ] {
        assert_eq!(library.describe(typed).unwrap().name, meant);
    }
}

#[test]
fn unknown_names_get_suggestions() {
    for (typed, hint) in [
        (
            "allreduce/rabensiefner",
            "did you mean `allreduce/rabenseifner`",
        ),
        ("alreduce/ring", "did you mean `allreduce/ring`"),
        ("sparbit", "did you mean `allgather/sparbit`"),
        ("exscan/magic", "exscan has linear, recursive_doubling"),
        ("gatherv/binomial", "only for equal parts"),
        ("lib/team", "not an algorithm"),
    ] {
        assert_fails(Library::new().describe(typed), &[hint]);
    }
}

#[test]
fn paths_are_relative_to_the_file_that_names_them() {
    let main = format!(
        "load('sub/helper.star', 'total')\n{}",
        program("total(comm, output)")
    );
    let helper = "load('name.star', 'NAME')\ndef total(comm, data):\n    comm.allreduce(data, algorithm = NAME)";
    let files = [
        ("main.star", main.as_str()),
        ("sub/helper.star", helper),
        ("sub/name.star", "NAME = 'ring.star'"),
        ("sub/ring.star", RING),
    ];
    let schedule = build_first(&files).unwrap();
    assert!(
        schedule.callees()[0].alternatives[0]
            .schedule
            .spec()
            .name
            .ends_with("sub/ring.star")
    );
}

#[test]
fn a_library_algorithm_can_be_loaded_and_declared_anew() {
    let schedule = build_first(&[(
        "a.star",
        "load('allreduce/ring', 'ring')\nalgorithm(ring, 'allreduce')",
    )])
    .unwrap();
    assert_eq!(
        (schedule.case().collective, schedule.spec().commutative),
        (Collective::Allreduce, false)
    );
}

#[test]
fn bad_loads_name_their_place() {
    assert_fails(
        build_first(&[("a.star", "\nload('lib/block.star', 'x')")]),
        &["a.star:2:6", "did you mean `lib/blocks`"],
    );
    assert_fails(
        build_first(&[("a.star", "load('lib/blocks.star', 'cyclik')")]),
        &["a.star:1:", "cyclik"],
    );
    assert_fails(
        build_first(&[("a.star", "load('b.star', 'x')"), ("b.star", "x = (")]),
        &["b.star:1:"],
    );
    let cycle = [
        ("a.star", "load('sub/b.star', 'x')"),
        ("sub/b.star", "load('../a.star', 'x')"),
    ];
    assert_fails(build_first(&cycle), &["b.star:1:6", "load each other"]);
    let names: Vec<String> = (0..40).map(|index| format!("{index}.star")).collect();
    let chain: Vec<_> = names
        .windows(2)
        .map(|pair| (pair[0].as_str(), format!("load('{}', 'x')", pair[1])))
        .collect();
    assert_fails(build_first(&chain), &["32 nested loads"]);
}
