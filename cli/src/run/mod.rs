//! `quadrille run`: checks a schedule, executes it, validates every result, and prints timings.

mod args;
mod failure;
mod measure;
mod memory;
mod points;
mod processes;
mod reference;
mod subject;
mod table;
mod unchecked;

pub use args::Args;
pub use points::DEFAULT_BYTES;

use std::sync::Arc;
use std::thread;

use anyhow::{Result, ensure};
use quadrille_check::Report;
use quadrille_exec::{Backend, Communicator, Error, ErrorKind, Launch, Options};
use quadrille_schedule::{Layout, Rank};

use self::subject::{Subject, Trial};
use self::table::Table;
use crate::{Status, report, selection};

/// Ranks on one host. Every pair of them has a queue and a control link.
const LOCAL_RANKS_MAX: u32 = 512;
pub const DEFAULT_RANKS: u32 = 4;

pub fn main(args: &Args) -> Result<Status> {
    if args.unchecked {
        return unchecked::main(args);
    }
    let given = args.target.layout()?;
    let launch = match args.launched || given.is_none() {
        true => Launch::from_env()?,
        false => None,
    };
    let has_output = launch.as_ref().is_none_or(|launch| launch.rank == Rank(0));
    Ok(start(args, given, launch).unwrap_or_else(|it| failure::conclude(args, &it, has_output)))
}

fn start(args: &Args, given: Option<Layout>, launch: Option<Launch>) -> Result<Status> {
    let subject = Subject::open(args)?;
    let mut options = Options::new(Arc::new(args.target.library()?));
    options.timeout = args.timeout;
    options.graphs = args.graphs > 0;
    options.compare_calls = args.compare_calls;
    options.backend = args.backend.unwrap_or(match (&subject, &launch) {
        (Subject::Builtin(_), _) => Backend::Nccl,
        (_, Some(_)) => Backend::Shm,
        (_, None) => Backend::Threads,
    });
    ensure!(
        !options.graphs || matches!(options.backend, Backend::Cuda | Backend::Nccl),
        "-G needs a GPU, so --backend nccl or cuda"
    );
    if let Some(launch) = launch {
        return run_launched(args, &subject, &launch, given, options);
    }

    args.outputs()?;
    let default = || Layout::single_node(subject.ranks().unwrap_or(DEFAULT_RANKS).into());
    let layout = given.or(subject.stored_layout()).map_or_else(default, Ok)?;
    let ranks = layout.ranks();
    ensure!(
        ranks <= LOCAL_RANKS_MAX,
        "`run` starts at most {LOCAL_RANKS_MAX} ranks, not {ranks}"
    );
    selection::print_explanation(&args.target, &layout, options.backend == Backend::Nccl)?;
    match (subject.trials(args, &layout, ranks, true)?, options.backend) {
        (Err(report), _) => Ok(refuse(args, &report)),
        (Ok(trials), Backend::Threads | Backend::Cuda) => {
            run_threads(args, &trials, &layout, &options)
        }
        (Ok(_), _) => processes::run(args, ranks),
    }
}

fn run_threads(
    args: &Args,
    trials: &[Trial],
    layout: &Layout,
    options: &Options,
) -> Result<Status> {
    let comms = Communicator::threads(layout, options)?;
    thread::scope(|scope| {
        let start = |comm| {
            let rank = move || run_rank(args, trials, comm, options.backend);
            thread::Builder::new().spawn_scoped(scope, rank)
        };
        let threads = comms
            .into_iter()
            .map(start)
            .collect::<Result<Vec<_>, _>>()?;
        let ends = threads
            .into_iter()
            .map(|thread| thread.join().expect("a rank panicked"));
        // Every rank learns of every error and wrong result, but only where an error began is its kind known.
        let is_second_hand = |end: &Result<Status>| matches!(end, Err(error) if error.downcast_ref().map(Error::kind) == Some(ErrorKind::PeerFailed));
        ends.min_by_key(|end| (end.is_ok(), is_second_hand(end)))
            .expect("a job has a rank")
    })
}

/// One rank of a job of processes. Unless it was `given`, the layout shows once all have joined.
fn run_launched(
    args: &Args,
    subject: &Subject,
    launch: &Launch,
    given: Option<Layout>,
    mut options: Options,
) -> Result<Status> {
    if args.launched {
        processes::exit_with_parent();
    }
    let given = given.filter(|layout| layout.ranks() as usize == launch.size);
    options.node = given
        .as_ref()
        .map_or(0, |layout| layout.node_of(launch.rank));
    let comm = Communicator::join(launch, &options)?;
    let layout = given.unwrap_or_else(|| comm.layout().clone());
    let nodes = (0..layout.ranks()).map(|rank| layout.node_of(Rank(rank)));
    let neighbours = nodes.filter(|&node| node == layout.node_of(launch.rank));
    let speaks = launch.rank == Rank(0) && !args.launched;
    if speaks {
        selection::print_explanation(&args.target, &layout, options.backend == Backend::Nccl)?;
    }
    match subject.trials(args, &layout, neighbours.count() as u32, speaks)? {
        Ok(trials) => run_rank(args, &trials, comm, options.backend),
        Err(report) if launch.rank == Rank(0) => Ok(refuse(args, &report)),
        Err(report) => Ok(report.verdict().into()),
    }
}

fn run_rank(
    args: &Args,
    trials: &[Trial],
    mut comm: Communicator,
    backend: Backend,
) -> Result<Status> {
    let mut table = None;
    if comm.rank() == Rank(0) {
        if args.prints_text() {
            report::print(format_args!("# {}", assurance(args)));
        }
        let begun = Table::begin(args, comm.layout(), backend);
        table = Some(begun.inspect_err(|error| comm.abort(&format!("{error:#}")))?);
    }
    let (mut wrong, mut salt) = (0, 0);
    for trial in (0..args.run_cycles).flat_map(|_| trials) {
        let results = measure::measure(&mut comm, trial, args, &mut salt);
        let results = results.inspect_err(|error| give_up(&comm, error))?;
        let measured = results.iter().flatten();
        wrong += measured.filter_map(|result| result.wrong).sum::<u64>();
        if let Some(table) = &mut table {
            table.row(&trial.problem, results);
        }
    }
    table.map(|table| table.end(wrong)).transpose()?;
    Ok(if wrong == 0 {
        Status::Ok
    } else {
        Status::Fault
    })
}

fn assurance(args: &Args) -> &'static str {
    match args.target.algorithm.split_once('/') {
        Some((_, "nccl")) => "Not checked: this is NCCL's own algorithm",
        Some((_, "auto")) => "Each schedule that is selected is checked before it runs",
        _ => "Checked: no deadlock, race or wrong result in any interleaving",
    }
}

fn give_up(comm: &Communicator, error: &anyhow::Error) {
    comm.abort(&format!("{error:#}"));
    let culprit = comm.failure().and_then(|failure| failure.rank());
    // One rank says it, and rank 0 may be dead.
    let speaker = Rank((culprit == Some(Rank(0)) && comm.size() > 1).into());
    if comm.rank() == speaker {
        let folder = comm.dump_folder().display();
        eprintln!("note: flight records are in {folder}");
    }
}

fn refuse(args: &Args, failed: &Report) -> Status {
    let verdict = failed.verdict();
    if args.json {
        let mut object = report::to_json(failed, verdict);
        object["rows"] = serde_json::json!([]);
        report::print(object);
    } else {
        let (findings, name) = (report::render_findings(failed), &args.target.algorithm);
        report::print(format_args!(
            "{findings}not run: {name} did not pass the check"
        ));
    }
    verdict.into()
}
