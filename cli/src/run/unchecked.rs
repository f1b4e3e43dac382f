//! `run --unchecked`: executes a schedule as it was written, to reproduce a fault.

use anyhow::{Result, bail, ensure};
use quadrille_check::{Finding, Kind, Report, Runtime, Verdict, check_msccl, rank_list};
use quadrille_exec::{Backend, ReduceOp, Unchecked};
use quadrille_schedule::{
    BuildError, Case, Collective, Layout, Lengths, Placement, Rank, Schedule, instantiate, msccl,
};

use super::measure::{Measurement, PLACEMENTS};
use super::reference::{Contents, Problem};
use super::table::Table;
use super::{Args, DEFAULT_RANKS, points};
use crate::target::{Script, Target};
use crate::{Status, report};

/// Each is a thread.
const RANKS_MAX: u32 = 4096;
/// With no size given, this many of the smallest are run: nothing is timed.
const DEFAULT_SIZES: usize = 8;
/// With no ranks given, up to this many are tried against the preconditions.
const SEARCHED_RANKS_MAX: u64 = 64;
/// An average divides at each level, and every division rounds.
const AVERAGE_TOLERANCE: f32 = 1e-5;

pub fn main(args: &Args) -> Result<Status> {
    ensure!(
        matches!(args.backend, None | Some(Backend::Threads)),
        "--unchecked runs only on the `threads` back end"
    );
    let target = args.target.load()?;
    args.outputs()?;
    let (case, runtime) = match &target {
        Target::Script(script) => (case_of_script(script, args)?, script.runtime()),
        Target::Msccl(file) => (case_of_file(file, args)?, Runtime::Mpi),
    };
    let is_sized = args.sizes.is_given() || !args.count.is_empty();
    let mut problems = points::problems(args, &case, case.ranks(), true)?;
    problems.truncate(if is_sized { usize::MAX } else { DEFAULT_SIZES });
    let (mut rows, mut unmet) = (Vec::new(), None);
    for problem in problems {
        let mut results = [None; 2];
        for (result, placement) in results.iter_mut().zip(PLACEMENTS) {
            if args.target.placement().is_some_and(|it| it != placement) {
                continue;
            }
            let mut case = case.clone();
            case.placement = placement;
            let built = match &target {
                Target::Script(script) => of_script(script, case, &problem),
                Target::Msccl(file) => of_file(file, &case, is_sized.then_some(&problem)),
            };
            let schedule = match built {
                Err(error @ BuildError::Precondition(_)) => {
                    unmet = Some(error);
                    continue;
                }
                built => built?,
            };
            if let Err(report) = execute(&schedule, &problem, runtime, args)? {
                return Ok(fail(args, &report, &schedule, &problem));
            }
            let wrong = (problem.collective != Collective::Custom).then_some(0);
            *result = Some(Measurement {
                seconds: None,
                wrong,
            });
        }
        match &unmet {
            Some(error) if is_sized && results.iter().all(Option::is_none) => {
                bail!("--count {} cannot be run: {error}", problem.counts)
            }
            _ if results.iter().all(Option::is_none) => {}
            _ => rows.push((problem, results)),
        }
    }
    if let Some(error) = unmet.filter(|_| rows.is_empty()) {
        return Err(error.into());
    }
    let mut table = Table::begin(args, &case.layout, Backend::Threads)?;
    (rows.iter()).for_each(|(problem, results)| table.row(problem, *results));
    table.end(0)?;
    if args.prints_text() {
        report::print("# Unchecked: no fault showed in these runs; only `check` covers all runs");
    }
    Ok(Status::Ok)
}

/// With no ranks given, the first number of them that the preconditions allow.
fn case_of_script(script: &Script, args: &Args) -> Result<Case> {
    let collective = script.collective(args.collective)?;
    if let Some(stored) = &script.stored {
        return Ok(stored.clone());
    }
    let root = args.target.root().filter(|_| collective.has_root());
    let case = |layout| Case {
        root: root.unwrap_or_default(),
        ..Case::new(collective, layout)
    };
    let is_allowed = |layout: &Layout| {
        let draft = |placement| {
            instantiate(
                &script.library,
                &script.choice,
                &Case {
                    placement,
                    ..case(layout.clone())
                },
            )
        };
        let is_unmet = |placement| matches!(draft(placement), Err(BuildError::Precondition(_)));
        layout.ranks() <= RANKS_MAX && !PLACEMENTS.into_iter().all(is_unmet)
    };
    let usual = Layout::single_node(DEFAULT_RANKS.into())?;
    let declared = script.description.cases.iter().map(|it| it.layout.clone());
    let others = (2..=SEARCHED_RANKS_MAX).flat_map(Layout::single_node);
    let mut candidates = [usual.clone()].into_iter().chain(declared).chain(others);
    let layout = args
        .target
        .layout()?
        .or_else(|| candidates.find(is_allowed));
    let case = case(layout.unwrap_or(usual));
    let (ranks, root) = (case.ranks(), case.root);
    ensure!(
        ranks <= RANKS_MAX,
        "--unchecked starts at most {RANKS_MAX} ranks, not {ranks}"
    );
    ensure!(
        root.0 < ranks,
        "root {root} is not one of the {ranks} ranks"
    );
    // A schedule may need a divisible count, and then its own case says so.
    let mut built = (PLACEMENTS.into_iter()).flat_map(|placement| {
        instantiate(
            &script.library,
            &script.choice,
            &Case {
                placement,
                ..case.clone()
            },
        )
    });
    let built = built.next().map(|it| it.case().clone());
    Ok(built.unwrap_or_else(|| script.with_granule(case.clone())))
}

fn case_of_file(file: &msccl::File, args: &Args) -> Result<Case> {
    let root = match args.target.root() {
        // A file does not record its root.
        None if file.collective().has_root() => check_msccl(file, None)?.root,
        root => root.unwrap_or_default(),
    };
    Ok(file.schedule(file.placements()[0], root, 1)?.case().clone())
}

fn of_script(script: &Script, mut case: Case, problem: &Problem) -> Result<Schedule, BuildError> {
    let collective = case.collective;
    if case.placement == Placement::InPlace && !collective.has_in_place_form() {
        return Err(BuildError::Precondition(format!(
            "{collective} has no in-place form"
        )));
    }
    case.lengths = Case::new(collective, case.layout.clone()).lengths;
    match instantiate(&script.library, &script.choice, &case) {
        Err(BuildError::NeedsCounts) => {
            case.lengths = Lengths::Exact(problem.counts.clone());
            instantiate(&script.library, &script.choice, &case)
        }
        built => built,
    }
}

/// Messages are cut as they are at the size that was `asked` for, or else at the file's smallest.
fn of_file(
    file: &msccl::File,
    case: &Case,
    asked: Option<&Problem>,
) -> Result<Schedule, BuildError> {
    if !file.placements().contains(&case.placement) {
        return Err(BuildError::Precondition(format!(
            "the file is not for calls {}",
            case.placement
        )));
    }
    let bytes = asked.map(|problem| {
        let elements = [
            problem.input_counts(case.root),
            problem.output_counts(case.root),
        ];
        let [input, output] = elements.map(|parts| parts.iter().sum::<u64>());
        input.max(output) * problem.data_type.bytes() as u64
    });
    let class = (file.size_classes().into_iter())
        .find(|class| bytes.map_or(class.declared, |bytes| bytes <= *class.bytes.end()));
    file.schedule(
        case.placement,
        case.root,
        class.map_or(1, |it| it.chunks_per_message),
    )
}

/// Runs one call, and holds its outputs against the reference.
fn execute(
    schedule: &Schedule,
    problem: &Problem,
    runtime: Runtime,
    args: &Args,
) -> Result<Result<(), Report>> {
    let averages = problem.collective.reduces() && schedule.averages();
    let (op, tolerance) = match averages {
        true => (ReduceOp::Avg, AVERAGE_TOLERANCE),
        false => (ReduceOp::Sum, 0.0),
    };
    let problem = Problem {
        op,
        ..problem.clone()
    };
    let call = Unchecked {
        schedule,
        counts: &problem.counts,
        runtime,
        deadline: args.timeout,
    };
    let outputs = call.run(|rank| numbers(&problem.input(rank)))?;
    Ok(outputs.and_then(|outputs| compare(&problem, &outputs, tolerance)))
}

fn compare(problem: &Problem, outputs: &[Vec<f32>], tolerance: f32) -> Result<(), Report> {
    let (mut ranks, mut first, mut total) = (Vec::new(), None, 0);
    for (output, rank) in outputs.iter().zip((0..).map(Rank)) {
        let pairs = numbers(&problem.output(rank))
            .into_iter()
            .zip(output)
            .enumerate();
        let is_right = |right: f32, found: f32| {
            right.is_nan() || (found - right).abs() <= right.abs() * tolerance
        };
        let mut wrong = pairs.filter(|&(_, (right, &found))| !is_right(right, found));
        if let Some((index, (right, found))) = wrong.next() {
            let found = if found.is_nan() {
                "undefined".into()
            } else {
                found.to_string()
            };
            first.get_or_insert(format!(
                "element {index} on rank {rank} is {found}, and should be {right}"
            ));
            total += 1 + wrong.count();
            ranks.push(rank);
        }
    }
    let Some(example) = first else { return Ok(()) };
    let message = format!(
        "{total} element(s) of the output are wrong, on {}",
        rank_list(ranks.clone())
    );
    let (mut finding, mut report) = (Finding::new(Kind::WrongResult, message), Report::default());
    (finding.ranks, finding.notes) = (ranks, vec![example]);
    report.findings.push(finding);
    Err(report)
}

/// NaN stands where nothing is promised.
fn numbers(contents: &Contents) -> Vec<f32> {
    let mut bytes = vec![0xff; contents.bytes()];
    contents.write(&mut bytes);
    (bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes)).collect()
}

fn fail(args: &Args, failed: &Report, schedule: &Schedule, problem: &Problem) -> Status {
    if args.json {
        let mut object = report::to_json(failed, Verdict::Fail);
        object["rows"] = serde_json::json!([]);
        report::print(object);
    } else {
        let (findings, name) = (report::render_findings(failed), &args.target.algorithm);
        let (ranks, counts, placement) =
            (problem.ranks, &problem.counts, schedule.case().placement);
        report::print(format_args!(
            "{findings}fail: {name} ran unchecked on {ranks} rank(s), {placement}, with --count {counts}"
        ));
    }
    Status::Fault
}
