//! `quadrille export`: checks a schedule, and writes it for a rank or for another tool.

mod dot;
mod goal;
mod msccl;
mod plans;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use itertools::Itertools;
use quadrille_check::{Report, Verdict, Verified, check_msccl, check_order, verify};
use quadrille_schedule::{
    BuildError, Case, Collective, Counts, Layout, Lengths, Schedule, ScheduleFile,
};

use crate::report::output::{Kind, Outputs};
use crate::report::{self, terminal};
use crate::target::{Script, Target, TargetArgs, has_extension};
use crate::{Status, check, run, selection, sizes};

const DEFAULT_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,
    /// What to write [default: by the extension .xml, .goal, .dot or .gv, and else a schedule]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The form to write, for an algorithm that has an even and a `v` form
    #[arg(long, value_name = "NAME")]
    collective: Option<Collective>,
    /// The size of the call: it sizes GOAL's messages, and picks among the algorithms of sub-collectives [default: 1M]
    #[arg(short, long, value_name = "BYTES", value_parser = sizes::parse)]
    bytes: Option<u64>,
    /// Real counts instead: one count, or a list for a `v` form
    #[arg(long, value_name = "COUNTS", conflicts_with = "bytes")]
    count: Option<String>,
    /// The runtime that is to load an MSCCL file [default: rccl, whose limits are the tightest]
    #[arg(long, ignore_case = true)]
    dialect: Option<msccl::Dialect>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    /// Quadrille's own file, which ranks can load without the language
    Schedule,
    /// MSCCL XML
    Msccl,
    /// GOAL, for LogGOPSim
    Goal,
    /// A graph for Graphviz
    Dot,
}

/// A schedule in each of its placements, and the check that it passed or failed.
struct Checked {
    verified: Vec<Verified>,
    report: Report,
    /// The rules of order that it declares.
    runtime: Option<String>,
}

pub fn main(args: &Args) -> Result<Status> {
    let format = args.format.unwrap_or_else(|| implied_format(&args.output));
    ensure!(
        args.dialect.is_none() || format == Format::Msccl,
        "--dialect is only for --format msccl"
    );
    let target = args.target.load()?;
    let file = (Some(&args.output), Kind::Data);
    let outputs = Outputs::new([file], args.target.files(), args.json)?;
    let checked = match target {
        Target::Script(script) => of_script(args, &script)?,
        Target::Msccl(file) => of_file(args, &file)?,
    };
    let verdict = checked.report.verdict();
    let outcome = match verdict {
        Verdict::Ok => {
            let (text, what) = render(args, format, &checked)?;
            outputs.write(Kind::Data, || text)?;
            format!("wrote {}: {what}", args.output.display())
        }
        _ => format!(
            "not written: {} did not pass the check",
            args.target.algorithm
        ),
    };
    if args.json {
        report::print(report::to_json(&checked.report, verdict));
    } else if verdict != Verdict::Ok || !outputs.is_printed() {
        report::print(report::render_findings(&checked.report) + &outcome);
    }
    Ok(verdict.into())
}

fn implied_format(path: &Path) -> Format {
    let known = [
        ("xml", Format::Msccl),
        ("goal", Format::Goal),
        ("dot", Format::Dot),
        ("gv", Format::Dot),
    ];
    let mut known = known.into_iter();
    let found = known.find(|(extension, _)| has_extension(&path.to_string_lossy(), extension));
    found.map_or(Format::Schedule, |(_, format)| format)
}

fn of_script(args: &Args, script: &Script) -> Result<Checked> {
    let collective = script.collective(args.collective)?;
    let counts = args
        .count
        .as_deref()
        .map(|it| check::counts(it, collective));
    let counts = counts.transpose()?;
    let implied = counts.as_ref().and_then(check::implied_ranks);
    let layout = match args.target.layout()?.or(script.stored_layout()) {
        Some(layout) => layout,
        None => Layout::single_node(implied.unwrap_or(run::DEFAULT_RANKS as usize) as u64)?,
    };
    let root = args
        .target
        .root()
        .or(script.stored_root())
        .unwrap_or_default();
    ensure!(
        root.0 == 0 || collective.has_root(),
        "--root does not apply: {collective} has no root"
    );
    selection::print_explanation(&args.target, &layout, false)?;
    let mut case = Case {
        root,
        ..Case::new(collective, layout)
    };
    let only = args.target.placement();
    let schedules = match (
        script.schedules(&case, only),
        counts.or(script.stored_counts()),
    ) {
        (Err(BuildError::NeedsCounts), None) => bail!(
            "`{}` reads real element counts, so give them with --count",
            script.choice.name
        ),
        (Err(BuildError::NeedsCounts), Some(counts)) => {
            if let Counts::Uniform(count) = counts {
                let granule = script.with_granule(case.clone()).granule();
                sizes::check_count(&script.choice.name, count, granule)?;
            }
            case.lengths = Lengths::Exact(counts);
            script.schedules(&case, only)?
        }
        (schedules, _) => schedules?,
    };
    ensure!(!schedules.is_empty(), "{collective} has no in-place form");
    let mut checked = verify_all(&schedules);
    for verified in &checked.verified {
        (checked.report).merge(check_order(verified.schedule(), script.runtime()));
    }
    checked.runtime.clone_from(&script.description.rules);
    Ok(checked)
}

fn of_file(args: &Args, file: &quadrille_schedule::msccl::File) -> Result<Checked> {
    ensure!(
        args.collective.is_none(),
        "--collective does not apply: an MSCCL file names its own"
    );
    let imported = check_msccl(file, args.target.root())?;
    let is_right = imported.report.verdict() == Verdict::Ok;
    let mut checked = verify_all(if is_right { &imported.schedules } else { &[] });
    if checked.report.verdict() == Verdict::Ok {
        checked.report = imported.report;
    }
    Ok(checked)
}

fn verify_all(schedules: &[Schedule]) -> Checked {
    let (mut verified, mut report) = (Vec::new(), Report::default());
    for schedule in schedules {
        match verify(schedule) {
            Ok(passed) => verified.push(passed),
            Err(failed) => report.merge(failed),
        }
    }
    Checked {
        verified,
        report,
        runtime: None,
    }
}

/// The file's text, and what it holds in words.
fn render(args: &Args, format: Format, checked: &Checked) -> Result<(String, String)> {
    let first = &checked.verified[0];
    let case = first.case();
    let size = size(args, format, first)?;
    let (text, remark) = match format {
        Format::Schedule => return stored(checked),
        Format::Msccl => msccl::write(first, &size, args.dialect)?,
        Format::Goal => goal::write(first, &size)?,
        Format::Dot => dot::write(first, &size)?,
    };
    Ok((
        text,
        format!("{}, {}, {remark}", call(first.schedule()), case.placement),
    ))
}

/// Refuses counts that the schedule cannot take, and says if the file is for another size.
fn size(args: &Args, format: Format, verified: &Verified) -> Result<plans::Size> {
    let (case, name) = (verified.case(), &args.target.algorithm);
    let counts = args.count.as_deref();
    let counts = counts.map(|it| check::counts(it, case.collective));
    let size = plans::Size {
        bytes: args.bytes.unwrap_or(DEFAULT_BYTES),
        counts: counts.transpose()?,
    };
    match &size.counts {
        Some(Counts::Uniform(count)) => sizes::check_count(name, *count, case.granule())?,
        Some(Counts::PerRank(list) | Counts::PerPair(list)) => ensure!(
            list.len() as u64 == case.count_total(),
            "{} on {} ranks takes {} count(s)",
            case.collective,
            case.ranks(),
            case.count_total()
        ),
        _ => {}
    }
    // The other formats hold every size, unless the schedule is for one.
    let is_for_one_size = format == Format::Goal || matches!(case.lengths, Lengths::Exact(_));
    if let Some(asked) = args.bytes.filter(|_| is_for_one_size) {
        let (counts, parts) = (
            size.counts(verified),
            sizes::parts(case.collective, case.ranks()),
        );
        let used = (0..parts).filter_map(|it| counts.get(it)).sum::<u64>() * plans::ELEMENT_BYTES;
        sizes::changes(name, [(asked, used)]).inspect(|text| terminal::note(text));
    }
    Ok(size)
}

fn stored(checked: &Checked) -> Result<(String, String)> {
    let schedules = checked.verified.iter().map(|it| it.schedule().clone());
    let mut file = ScheduleFile::new(schedules.collect())?;
    file.runtime.clone_from(&checked.runtime);
    let placements = file.schedules().iter().map(|it| it.case().placement);
    let placements = { placements }.join(" and ");
    let counts = match &file.case().lengths {
        Lengths::Exact(Counts::Uniform(count)) => format!("only the count {count}"),
        Lengths::Exact(counts) => format!("only the counts {counts}"),
        Lengths::Equal {
            granule: granule @ 2..,
        } => format!("every count that {granule} divides"),
        _ => "every count".to_owned(),
    };
    let what = format!("{}, {placements}, for {counts}", call(&file.schedules()[0]));
    Ok((file.to_text()?, what))
}

/// `allreduce/ring on 4 ranks`, on one line whatever the name holds.
fn call(schedule: &Schedule) -> String {
    let (case, name) = (
        schedule.case(),
        schedule.spec().name.replace(char::is_control, " "),
    );
    let root = (case.collective.has_root()).then(|| format!(" with root {}", case.root));
    format!(
        "{name} on {} ranks{}",
        case.ranks(),
        root.unwrap_or_default()
    )
}
