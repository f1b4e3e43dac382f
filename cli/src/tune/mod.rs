//! `quadrille tune`: finds the fastest algorithm for each call, and writes rules that select it.

mod candidates;
mod groups;
mod measure;
mod nccl;
mod open_mpi;
mod rules;
mod shortlist;
mod spans;
mod stopwatch;
mod summary;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use indicatif::{ProgressBar, ProgressStyle};
use itertools::Itertools;
use quadrille_algos::Library;
use quadrille_check::{Report, Verdict};
use quadrille_exec::Backend;
use quadrille_schedule::Collective;
use quadrille_timing::Mode;

use self::candidates::Candidates;
use self::groups::Group;
use self::open_mpi::Assumption;
use self::stopwatch::{Calls, Faulty, Method, Stopwatch};
use self::summary::Win;
use crate::report;
use crate::report::output::{Kind, Outputs};
use crate::sizes::{self, SizeArgs};
use crate::topo::{JobArgs, TOPO_HELP, TopoArgs};
use crate::{Status, run};

const SIMULATED_BYTES: [u64; 2] = [8, 1 << 30];

#[derive(clap::Args)]
pub struct Args {
    /// Collectives to tune, and your own algorithms to try besides the library's [default: every collective]
    #[arg(value_name = "COLLECTIVE|FILE")]
    subjects: Vec<String>,
    #[arg(long, value_name = "NAME|FILE", help = TOPO_HELP, required_unless_present = "measure")]
    topo: Option<String>,
    #[command(flatten)]
    job: JobArgs,
    /// Run the algorithms on this machine instead of simulating them
    #[arg(long, conflicts_with_all = ["topo", "mode", "slow_link", "dead_link", "slow_rank"])]
    measure: bool,
    /// What to measure: threads, shm, tcp, cuda or nccl [default: shm]
    #[arg(long, requires = "measure")]
    backend: Option<Backend>,
    /// Simulate only as the executor, or only as a fused kernel, would run [default: the executor, and never slower fused]
    #[arg(long, value_name = "executor|fused")]
    mode: Option<Mode>,
    #[command(flatten)]
    sizes: SizeArgs,
    /// Whose rules to write
    #[arg(long, default_value = "rules", ignore_case = true)]
    format: Format,
    /// What is true of your MPI programs, which lets Open MPI's rules use more algorithms
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    assume: Vec<Assumption>,
    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    /// Quadrille's selection rules
    Rules,
    /// Open MPI's dynamic rules file
    #[value(name = "openmpi", alias = "open-mpi", alias = "ompi")]
    OpenMpi,
    /// The CSV of NCCL's example tuner
    Nccl,
}

/// What is tuned, and how.
struct Search {
    /// The whole job comes last.
    groups: Vec<Group>,
    candidates: Candidates,
    stopwatch: Stopwatch,
    sizes: Vec<u64>,
    /// The machine and the job, in words.
    job: String,
    /// Likewise, how they are timed.
    how: String,
    progress: ProgressBar,
}

/// A file, and what it chooses.
struct Tuned {
    text: String,
    wins: Vec<Win>,
    /// How to use it, and what to know first.
    advice: Vec<String>,
}

pub fn main(args: &Args) -> Result<Status> {
    args.validate()?;
    let topo = args.topo.clone().map(|topo| TopoArgs {
        topo,
        job: args.job.clone(),
    });
    let search = Search::new(args, topo.as_ref())?;
    let inputs = topo.iter().flat_map(TopoArgs::files);
    let outputs = Outputs::new([(Some(&args.output), Kind::Data)], inputs, args.json)?;
    let tuned = match args.format {
        Format::Rules => rules::tune(&search, &args.output),
        Format::OpenMpi => open_mpi::tune(&search, &args.assume, &args.output),
        Format::Nccl => nccl::tune(&search, &args.output),
    };
    search.progress.finish_and_clear();
    let mut tuned = match tuned.map_err(anyhow::Error::downcast::<Faulty>) {
        Ok(tuned) => tuned,
        Err(Ok(Faulty { name, report })) => return Ok(refuse(args, &name, &report)),
        Err(Err(error)) => return Err(error),
    };
    outputs.write(Kind::Data, || tuned.text.clone())?;
    tuned.advice.extend(search.stopwatch.omissions());
    if args.sizes.is_given() {
        tuned.advice.extend(search.changed_sizes());
    }
    if args.json {
        let mut json = report::to_json(&Report::default(), Verdict::Ok);
        json["choices"] = serde_json::to_value(&tuned.wins)?;
        json["remarks"] = tuned.advice.into();
        report::print(json);
    } else if !outputs.is_printed() {
        report::print(summary::render(&search.title(), &tuned, &args.output));
    }
    Ok(Status::Ok)
}

fn refuse(args: &Args, name: &str, failed: &Report) -> Status {
    let verdict = report::verdict(failed, true);
    if args.json {
        report::print(report::to_json(failed, verdict));
    } else {
        let findings = report::render_findings(failed);
        report::print(format_args!(
            "{findings}not written: {name} did not pass the check"
        ));
    }
    verdict.into()
}

impl Args {
    fn validate(&self) -> Result<()> {
        ensure!(
            self.assume.is_empty() || self.format == Format::OpenMpi,
            "--assume is only for --format openmpi"
        );
        ensure!(
            self.format != Format::Nccl || (self.topo.is_some() && self.mode.is_none()),
            "--format nccl comes from the model of NCCL, so it needs --topo and takes no --mode"
        );
        Ok(())
    }
}

impl Search {
    fn new(args: &Args, topo: Option<&TopoArgs>) -> Result<Self> {
        let library = Library::new();
        let candidates = Candidates::new(&library, &args.subjects)?;
        ensure!(
            args.format == Format::Rules || candidates.own().is_empty(),
            "only Quadrille's rules can select an algorithm of your own"
        );
        let (groups, method, bytes) = match (topo, args.format) {
            (None, _) => {
                let method = Method::Measure(args.backend.unwrap_or(Backend::Shm));
                (
                    groups::of_this_machine(&args.job)?,
                    method,
                    run::DEFAULT_BYTES,
                )
            }
            (Some(topo), format) => {
                let modes = match (args.mode, format) {
                    (Some(mode), _) => vec![mode],
                    (None, Format::Rules) => vec![Mode::Executor, Mode::Fused],
                    (None, _) => vec![Mode::Fused],
                };
                (
                    groups::of_topology(topo)?,
                    Method::Simulate(modes),
                    SIMULATED_BYTES,
                )
            }
        };
        let Some(job) = groups.last() else {
            bail!("there is nothing to choose for one rank");
        };
        let how = match (&method, args.format) {
            (_, Format::Nccl) => "timed by the model of NCCL".to_owned(),
            (Method::Simulate(modes), _) => format!("timed {}", modes[0].meaning()),
            (Method::Measure(backend), _) => format!("measured on the {backend} back end"),
        };
        let machine = report::terminal::printable(args.topo.as_deref().unwrap_or("this machine"));
        let style = ProgressStyle::with_template("{spinner} {elapsed} [{pos}/{len}] {wide_msg}")?;
        let progress = ProgressBar::new(0).with_style(style);
        if !progress.is_hidden() {
            progress.enable_steady_tick(Duration::from_millis(200));
        }
        Ok(Self {
            job: format!(
                "{machine}, {} ranks on {} node(s)",
                job.ranks(),
                job.nodes()
            ),
            how,
            groups,
            candidates,
            stopwatch: Stopwatch::new(library, method),
            sizes: args.sizes.list(bytes)?,
            progress,
        })
    }

    fn title(&self) -> String {
        format!("{}, {}", self.job, self.how)
    }

    /// Says which sizes were timed as others, in calls of the whole job.
    fn changed_sizes(&self) -> Option<String> {
        let group = self.groups.last()?;
        let with_data = (self.candidates.collectives()).filter(|&it| it != Collective::Barrier);
        let sizes_of = |collective| {
            let calls = Calls {
                collective,
                group,
                sizes: &self.sizes,
                rules: "",
            };
            let used = calls.counts().map(|count| count * calls.bytes_per_count());
            self.sizes.iter().copied().zip(used).collect_vec()
        };
        sizes::changes("a timed call", with_data.flat_map(sizes_of))
    }

    /// Says how many times [`begin`](Self::begin) will be called.
    fn expect(&self, contests: usize) {
        self.progress.set_length(contests as u64);
    }

    /// Says what is being tuned, and gives the sizes to try for it.
    fn begin(&self, collective: Collective, group: &Group) -> &[u64] {
        self.progress.inc(1);
        self.progress
            .set_message(format!("tuning {collective} on {group}"));
        match collective {
            Collective::Barrier => &[0],
            _ => &self.sizes,
        }
    }
}
