//! MSCCL files. The explorer runs them from their text, so this tests the importer too.

mod generate;
mod model;
mod runtime;

use std::path::PathBuf;

use quadrille_check::{CheckedFile, Kind, Severity, Verdict, check_msccl};
use quadrille_schedule::Rank;
use quadrille_schedule::msccl::MscclFile;
use rand::Rng;
use rand::seq::IndexedRandom;

use crate::explorer::{Kinds, explore, sample};
use crate::plans;
use crate::statistics::{Failure, for_seeds, require};
use generate::{generate, mutate};
use model::Algo;

/// The only faults that a usable file may have.
const WARNINGS: [Kind; 2] = [Kind::WritesInput, Kind::RankDependentOrder];

#[test]
fn the_checker_and_the_explorer_agree_on_random_files() {
    let statistics = for_seeds(1000, |rng, statistics| {
        let is_small = |(algo, _): &(Algo, usize)| algo.steps().count() <= 13;
        let (mut algo, root) = std::iter::repeat_with(|| generate(rng))
            .find(is_small)
            .unwrap();
        while rng.random_bool(0.45) {
            mutate(&mut algo, rng);
        }
        let Some(checked) = load_and_check(&algo, root) else {
            statistics.note("refused by the loader");
            return Ok(());
        };
        let (report, is_accepted) = (&checked.report, checked.report.verdict() == Verdict::Ok);
        let faults = |chunks_per_message| {
            explore(&algo.machine(root, chunks_per_message)).map(|explored| explored.0)
        };
        let Some(found) = algo
            .chunks_per_message()
            .map(faults)
            .collect::<Option<Vec<Kinds>>>()
        else {
            statistics.note("too many states: sampled");
            let machine = algo.machine(root, *algo.chunks_per_message().start());
            let found: Kinds = (0..machine.lane_count())
                .flat_map(|lane| sample(&machine, Some(lane), rng))
                .collect();
            require!(
                is_usable(&found) || !is_accepted,
                "a wrong file is accepted",
                "root {root}: {found:?}\n{algo}"
            );
            return Ok(());
        };
        let mut found: Kinds = found.into_iter().flatten().collect();
        if is_usable(&found) && !is_accepted && *algo.chunks_per_message().start() > 1 {
            statistics.note("stricter: wrong only in calls larger than the file is used for");
            found = faults(1).unwrap_or_default();
            found.remove(&Kind::NeedsBuffering);
        }
        let details = format!(
            "root {root}: the explorer finds {found:?}, and the checker:\n{report}\n{algo}"
        );
        require!(
            is_accepted == is_usable(&found),
            if is_accepted {
                "a wrong file is accepted"
            } else {
                "a right file is rejected"
            },
            "{details}"
        );
        let is_only_full = |kind: &Kind| *kind == Kind::NeedsBuffering || WARNINGS.contains(kind);
        let mut findings = report.findings.iter();
        match findings.find(|finding| finding.severity == Severity::Error) {
            Some(error) if found.iter().all(is_only_full) => {
                require!(
                    error.kind == Kind::Deadlock || *algo.chunks_per_message().start() > 1,
                    "a full queue is misnamed",
                    "{details}"
                );
                statistics.note("wrong: a queue fills up");
            }
            Some(error) => statistics.note(format!("wrong: {}", error.kind)),
            None => {
                for kind in WARNINGS {
                    let is_reported = report.findings.iter().any(|finding| finding.kind == kind);
                    require!(
                        is_reported == found.contains(&kind),
                        format!("the warning {kind}"),
                        "{details}"
                    );
                }
                statistics.note("right");
                plans::run(&checked.schedules[0], rng, statistics)
                    .map_err(|failure: Failure| failure.about(&algo))?;
            }
        }
        Ok(())
    });
    statistics.assert_share(0.35, &["right"]);
    statistics.assert_share(
        0.002,
        &[
            "wrong: deadlock",
            "wrong: a queue fills up",
            "wrong: race",
            "wrong: unmatched",
            "wrong: size-mismatch",
            "wrong: out-of-bounds",
            "wrong: uninitialized-read",
            "wrong: wrong-result",
        ],
    );
    assert!(statistics.count("too many states: sampled") * 20 <= statistics.count("cases"));
}

/// These files are too large to explore, so each mutant runs in a few interleavings, in which the
/// damaged thread block goes as early as it can, or at random.
#[test]
#[ignore = "needs QUADRILLE_CORPUS"]
fn no_mutant_of_a_corpus_file_that_hangs_or_computes_a_wrong_result_is_accepted() {
    let folder =
        PathBuf::from(std::env::var_os("QUADRILLE_CORPUS").expect("QUADRILLE_CORPUS is set"))
            .join("msccl");
    let mut paths: Vec<_> = folder
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "xml"));
    paths.sort();
    let read = |path| (path, Algo::parse(&std::fs::read_to_string(path).unwrap()));
    let is_accepted = |algo: &Algo| {
        load_and_check(algo, 0).is_some_and(|checked| checked.report.verdict() == Verdict::Ok)
    };
    let files: Vec<_> = paths
        .iter()
        .map(read)
        .filter(|(_, algo)| is_accepted(algo))
        .collect();
    println!(
        "{} of {} files are right before they are mutated",
        files.len(),
        paths.len()
    );
    assert!(files.len() * 2 > paths.len());
    let statistics = for_seeds(1500, |rng, statistics| {
        let (path, mut algo) = files.choose(rng).unwrap().clone();
        let lane = mutate(&mut algo, rng);
        let (smallest, largest) = algo.chunks_per_message().into_inner();
        let runs = [
            (smallest, Some(lane)),
            (largest, Some(lane)),
            (smallest, None),
        ];
        let found: Kinds = runs
            .into_iter()
            .flat_map(|(most, eager)| sample(&algo.machine(0, most), eager, rng))
            .collect();
        let is_accepted = is_accepted(&algo);
        require!(
            is_usable(&found) || !is_accepted,
            "a wrong mutant is accepted",
            "{}: {found:?}",
            path.display()
        );
        statistics.note(match (is_accepted, is_usable(&found)) {
            (true, _) => "harmless, and accepted",
            (false, false) => "harmful, and rejected",
            (false, true) => "rejected, though these runs showed no harm",
        });
        Ok(())
    });
    statistics.assert_share(0.4, &["harmful, and rejected"]);
    statistics.assert_share(0.05, &["harmless, and accepted"]);
}

fn load_and_check(algo: &Algo, root: usize) -> Option<CheckedFile> {
    let file = MscclFile::parse("test.xml", &algo.to_string()).ok()?;
    Some(check_msccl(&file, Some(Rank(root as u32))).unwrap())
}

fn is_usable(found: &Kinds) -> bool {
    found.iter().all(|kind| WARNINGS.contains(kind))
}
