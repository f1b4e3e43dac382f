//! Ranks load a schedule file and run it with no language: nothing here is from `quadrille_algos`.

use std::sync::Arc;

use quadrille_check::verify;
use quadrille_exec::{Backend, Buffers, Call, Options};
use quadrille_schedule::{Collective, Counts, Lengths, ScheduleFile};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::job;

const ALLREDUCE: &str = include_str!("../../../tests/formats/samples/schedule.v1.json");
const OTHERS: [&str; 2] = [
    include_str!("../../../tests/formats/samples/schedule-program.v1.json"),
    include_str!("../../../tests/formats/samples/schedule-counts.v1.json"),
];

/// Runs the file's allreduce on threads, and holds every rank's result to the sum.
fn assert_sums(file: &ScheduleFile, count: u64, why: &str) {
    let ranks = u64::from(file.case().ranks());
    let mut options = Options::new(Arc::new(file.clone()));
    options.backend = Backend::Threads;
    let term = |rank: u64, index: u64| (index + 1) << (8 * rank);
    let outputs = job(ranks, &options, |mut comm| {
        let input = Vec::from_iter((0..count).map(|index| term(comm.rank().0.into(), index)));
        let mut output = vec![0; input.len()];
        let call = Call::of(Collective::Allreduce, count);
        comm.run(&call, Buffers::new(&input, &mut output))
            .expect(why);
        output
    });
    let sum = |index| (0..ranks).map(|rank| term(rank, index)).sum::<u64>();
    let sums = Vec::from_iter((0..count).map(sum));
    assert!(outputs.iter().all(|output| *output == sums), "{why}");
}

#[test]
fn a_schedule_file_is_a_catalog() {
    let file = ScheduleFile::parse("sample", ALLREDUCE).unwrap();
    for count in [0, 1, 7, 100_000] {
        assert_sums(&file, count, "as it was written");
    }
}

/// Changes a number or a word, or drops, repeats or moves a line.
fn mutate(text: &str, random: &mut StdRng) -> String {
    const NUMBERS: [u64; 12] = [
        0,
        0,
        1,
        1,
        2,
        3,
        4,
        5,
        1 << 24,
        (1 << 31) - 1,
        (1 << 32) - 1,
        u64::MAX,
    ];
    const WORDS: [&[&str]; 6] = [
        &[
            "allreduce",
            "allgather",
            "reduce_scatter",
            "broadcast",
            "alltoall",
            "barrier",
            "custom",
            "scan",
        ],
        &["\"in_place\"", "\"out_of_place\""],
        &["true", "false"],
        &["\"split\":[", "\"created\":["],
        &[
            "{\"multiple_of\":1}",
            "\"independent\"",
            "{\"exactly\":5}",
            "{\"each\":[1,2]}",
        ],
        &["{\"count\":", "{\"elements\":"],
    ];
    let (body, sources) = text.split_at(text.rfind("\"sources\"").unwrap());
    let mut body = body.to_owned();
    match random.random_range(0..10) {
        0..=5 => {
            let digits = Vec::from_iter(body.match_indices(char::is_numeric).map(|it| it.0));
            let at = *digits.choose(random).unwrap();
            body.replace_range(at..=at, &NUMBERS.choose(random).unwrap().to_string());
        }
        6..=7 => {
            let words = WORDS.choose(random).unwrap();
            let found = Vec::from_iter(words.iter().flat_map(|word| body.match_indices(word)));
            if let Some(range) = found.choose(random).map(|&(at, word)| at..at + word.len()) {
                body.replace_range(range, words.choose(random).unwrap());
            }
        }
        _ => {
            let mut lines = Vec::from_iter(body.lines());
            let [from, to] = [(); 2].map(|()| random.random_range(0..lines.len() - 1));
            match random.random_range(0..4) {
                0 => _ = lines.remove(from),
                1 => lines.insert(from, lines[from]),
                2 => lines.swap(from, from + 1),
                _ => lines[to] = lines[from],
            }
            body = lines.join("\n");
        }
    }
    body + sources
}

#[test]
fn an_edited_file_is_refused_or_fails_its_check_or_is_still_right() {
    let rounds = std::env::var("MUTATIONS").map_or(3000, |it| it.parse().unwrap());
    let (mut refused, mut failed, mut run) = (0, 0, 0);
    for seed in 0..rounds {
        let mut random = StdRng::seed_from_u64(seed);
        let mut text = [ALLREDUCE, ALLREDUCE, OTHERS[0], OTHERS[1]][seed as usize % 4].to_owned();
        for _ in 0..=random.random_range(0..4) / 2 {
            text = mutate(&text, &mut random);
        }
        let Ok(file) = ScheduleFile::parse("edited", &text) else {
            refused += 1;
            continue;
        };
        if !file.schedules().iter().all(|it| verify(it).is_ok()) {
            failed += 1;
        } else if file.case().collective == Collective::Allreduce {
            let count = match file.case().lengths {
                Lengths::Exact(Counts::Uniform(count)) => count,
                _ => 7 * u64::from(file.case().granule()),
            };
            if count > 1000 {
                continue;
            }
            assert_sums(&file, count, &format!("seed {seed}"));
            run += 1;
        }
    }
    assert!(
        refused.min(failed).min(run) > rounds / 20,
        "{refused} {failed} {run}"
    );
}
