//! `quadrille sim`.

mod bench;
mod build;
mod html;
mod json;
mod perfetto;
mod point;
mod recording;
mod study;
mod subject;
mod text;
mod vet;
mod words;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use indexmap::IndexMap;
use indicatif::ProgressBar;
use itertools::Itertools;
use quadrille_check::Verdict;
use quadrille_schedule::{Placement, Rank};
use quadrille_timing::{Mode, Options};

use self::bench::Bench;
pub use self::perfetto::HEAD as TRACE_HEAD;
use self::study::Study;
use self::subject::Subject;
use crate::report::output::{Kind, Outputs};
use crate::report::terminal::{note, printable};
use crate::sizes::{self, SizeArgs};
use crate::target::{assignment, library};
use crate::topo::TopoArgs;
use crate::{Status, report, watch};

const DEFAULT_BYTES: [u64; 2] = [8, 1 << 30];
const BYTES_MAX: u64 = 1 << 44;

#[derive(clap::Args)]
pub struct Args {
    /// A collective, for all its algorithms; allreduce/ring, 'broadcast/knomial(radix=8)', COLLECTIVE/auto or COLLECTIVE/nccl; a .star, .xml or schedule file; or a healthy job's dumps or profiles
    #[arg(required = true, value_name = "ALGO")]
    algorithms: Vec<String>,
    #[command(flatten)]
    topo: TopoArgs,
    #[command(flatten)]
    sizes: SizeArgs,
    /// The size to explain, draw and trace [default: the largest]
    #[arg(long, value_name = "BYTES", value_parser = sizes::parse)]
    at: Option<u64>,
    /// Time a schedule as one fused kernel would run it, or as Quadrille's executor does
    #[arg(long, value_name = "fused|executor", default_value_t)]
    mode: Mode,
    /// Spread each message to another node over this many NICs, as NCCL's channels do
    #[arg(long, value_name = "N", default_value_t = 1)]
    channels: u32,
    /// Cut the data into this many segments, which follow each other through the schedule
    #[arg(long, value_name = "N", default_value_t = 1)]
    segments: u32,
    /// The root of a collective that has one
    #[arg(long, short = 'r', value_name = "RANK")]
    root: Option<u32>,
    /// Set a parameter of every algorithm that has it, such as radix=4
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = assignment)]
    params: Vec<(String, String)>,
    /// Time calls whose input and output share memory
    #[arg(long, conflicts_with = "out_of_place")]
    in_place: bool,
    /// Skip algorithms that work only in place, rather than time them so
    #[arg(long)]
    out_of_place: bool,
    /// Selection rules for `auto`, sub-collectives and traces [default: $QUADRILLE_RULES]
    #[arg(long, value_name = "FILE")]
    rules: Option<String>,
    /// Check even the library's largest schedules in full
    #[arg(long)]
    check_all: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Also write one self-contained page: bandwidth, load on the links, a timeline and the chunks' ways
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also write a timeline for Perfetto
    #[arg(long, value_name = "FILE.json")]
    trace: Option<PathBuf>,
    /// Simulate again each time that one of the files is saved
    #[arg(long)]
    watch: bool,
}

pub fn main(args: &Args) -> Result<Status> {
    let files = args
        .algorithms
        .iter()
        .map(String::as_str)
        .chain(args.topo.files())
        .chain(args.rules.as_deref())
        .collect_vec();
    let written = [
        (args.html.as_ref(), Kind::Page),
        (args.trace.as_ref(), Kind::Trace),
    ];
    let outputs = Outputs::new(written, &files, args.json)?;
    if args.watch {
        watch::repeat(&files, args.json, || simulate(args, &outputs));
    }
    simulate(args, &outputs)
}

fn simulate(args: &Args, outputs: &Outputs) -> Result<Status> {
    let library = library(args.rules.as_deref())?;
    let subjects = subject::open(&args.algorithms, &args.params, &library)?;
    let mut scenario = args.topo.scenario();
    scenario.ranks = scenario
        .ranks
        .or(subjects.iter().find_map(|it| it.ranks(&library)));
    let topology = args.topo.description()?.build(&scenario)?;
    if let Some(root) = args.root.filter(|&root| root >= topology.ranks()) {
        bail!("root {root} is not one of the {} ranks", topology.ranks());
    }
    let bench = Bench {
        library: &library,
        topology: &topology,
        scenario: &scenario,
        options: Options {
            mode: args.mode,
            channels: args.channels,
            segments: args.segments,
        },
        root: args.root.map(Rank),
        placement: (args.in_place.then_some(Placement::InPlace))
            .or(args.out_of_place.then_some(Placement::OutOfPlace)),
        checks_all: args.check_all,
    };
    bench.options.validate()?;
    let studies = with_progress(|progress| study_all(args, &bench, subjects, progress))?;
    if !args.json && (args.sizes.is_given() || args.at.is_some()) {
        (studies.iter().flat_map(|it| &it.changed_sizes)).for_each(|text| note(text));
    }
    let verdicts = studies
        .iter()
        .flat_map(|it| &it.refused)
        .map(|(_, report)| report.verdict());
    let verdict = verdicts
        .max_by_key(|&it| it == Verdict::Fail)
        .unwrap_or(Verdict::Ok);
    if args.json {
        report::print(json::render(&bench, &studies, verdict));
    } else if !outputs.is_printed() {
        report::print(
            studies
                .iter()
                .map(|it| text::render(&bench, it))
                .join("\n\n"),
        );
    }
    if args.html.is_some() || args.trace.is_some() {
        write_files(args, outputs, &bench, &studies)?;
    }
    Ok(verdict.into())
}

fn write_files(args: &Args, outputs: &Outputs, bench: &Bench<'_>, studies: &[Study]) -> Result<()> {
    let (mut panels, mut trace) = (vec![Vec::new(); studies.len()], perfetto::Trace::default());
    with_progress(|progress| {
        for (study, panels) in studies.iter().zip(&mut panels) {
            for recording in recording::recordings(bench, study) {
                let recording = recording?;
                progress(format!("drawing {}", recording.entry.subject.name));
                panels.extend((args.html.as_ref()).map(|_| html::panel(bench, study, &recording)));
                args.trace.iter().for_each(|_| trace.add(&recording));
            }
        }
        Ok(())
    })?;
    outputs.write(Kind::Page, || html::render(bench, studies, &panels))?;
    outputs.write(Kind::Trace, || trace.finish())
}

fn with_progress<T>(work: impl FnOnce(&dyn Fn(String)) -> Result<T>) -> Result<T> {
    let spinner = ProgressBar::new_spinner();
    spinner.enable_steady_tick(Duration::from_millis(200));
    let result = work(&|message| spinner.set_message(printable(&message)));
    spinner.finish_and_clear();
    result
}

fn study_all(
    args: &Args,
    bench: &Bench<'_>,
    subjects: Vec<Subject>,
    progress: &dyn Fn(String),
) -> Result<Vec<Study>> {
    let listed = args.sizes.list(DEFAULT_BYTES)?.into_iter();
    let sizes = listed.merge(args.at).dedup().collect_vec();
    let largest = sizes[sizes.len() - 1];
    ensure!(
        largest <= BYTES_MAX,
        "a size is past the limit of {}",
        sizes::name(BYTES_MAX as f64)
    );
    let mut groups: IndexMap<String, Vec<Subject>> = IndexMap::new();
    for subject in subjects {
        groups.entry(subject.heading()).or_default().push(subject);
    }
    let study = |subjects| {
        Study::new(
            bench,
            subjects,
            &sizes,
            args.at.unwrap_or(largest),
            progress,
        )
    };
    let studies: Vec<Study> = groups.into_values().map(study).try_collect()?;
    if studies
        .iter()
        .all(|it| it.entries.is_empty() && it.refused.is_empty())
    {
        let reasons = studies
            .iter()
            .flat_map(|it| &it.skipped)
            .map(|(_, why)| why);
        bail!("{}", reasons.unique().join("\n"));
    }
    Ok(studies)
}
