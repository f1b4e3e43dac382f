//! What the arguments of `sim` name.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, bail, ensure};
use itertools::Itertools;
use quadrille_algos::{Library, is_schedule_file};
use quadrille_check::Verdict;
use quadrille_schedule::limits::XML_BYTES_MAX;
use quadrille_schedule::{Choice, Collective, Param, msccl};
use quadrille_timing::nccl::{Pattern, Pins};
use quadrille_traces::Workload;

use crate::report::terminal::warn;
use crate::report::verdict_name;
use crate::target::{has_extension, is_file_of};
use crate::text_file::read_text;

/// One thing to time.
pub struct Subject {
    pub name: String,
    /// An even form; `Custom` for what is no collective.
    pub collective: Collective,
    /// Whether the user named it, and not only its collective.
    pub is_named: bool,
    pub source: Source,
}

pub enum Source {
    Algorithm(Choice),
    Msccl(msccl::File),
    Nccl(Pattern, Pins),
    Trace(Workload),
}

/// The library's algorithms for a collective, with their default parameters.
pub fn algorithms(collective: Collective) -> Vec<Choice> {
    let prefix = format!("{}/", collective.even());
    let names = Library::names().into_iter();
    names
        .filter(|name| name.starts_with(&prefix))
        .map(Choice::named)
        .collect()
}

impl Subject {
    pub fn named(choice: Choice, collective: Collective) -> Self {
        Self {
            name: choice.to_string(),
            collective: collective.even(),
            is_named: true,
            source: Source::Algorithm(choice),
        }
    }

    /// Subjects are ranked against those of the same heading.
    pub fn heading(&self) -> String {
        match (&self.source, self.collective) {
            (Source::Nccl(pattern, _), _) => pattern.to_string(),
            (Source::Trace(_), _) => "trace".to_owned(),
            (_, Collective::Custom) => "program".to_owned(),
            (_, collective) => collective.to_string(),
        }
    }

    /// The number of ranks, if it is for only one.
    pub fn ranks(&self, library: &Library) -> Option<u32> {
        match &self.source {
            Source::Algorithm(choice) => Some(library.schedule_file(&choice.name)?.case().ranks()),
            Source::Msccl(file) => Some(file.ranks()),
            Source::Trace(workload) => Some(workload.ranks()),
            Source::Nccl(..) => None,
        }
    }
}

/// Everything that `words` name, once each. Each of `settings` goes to all that have such a parameter.
pub fn open(
    words: &[String],
    settings: &[(String, String)],
    library: &Library,
) -> Result<Vec<Subject>> {
    let mut opener = Opener {
        library,
        settings,
        used: BTreeSet::new(),
        subjects: Vec::new(),
    };
    let (traces, others): (Vec<_>, Vec<_>) = words.iter().partition(|word| is_trace(word, library));
    for word in others {
        opener.add(word)?;
    }
    let Opener {
        used, mut subjects, ..
    } = opener;
    if let Some((name, _)) = settings.iter().find(|(name, _)| !used.contains(name)) {
        bail!("none of these algorithms has a parameter `{name}` that is still open");
    }
    subjects.extend(
        (!traces.is_empty())
            .then(|| trace(&traces, library))
            .transpose()?,
    );
    subjects.sort_by_key(|subject| !subject.is_named);
    Ok(subjects
        .into_iter()
        .unique_by(|it| it.name.clone())
        .collect())
}

struct Opener<'a> {
    library: &'a Library,
    settings: &'a [(String, String)],
    used: BTreeSet<String>,
    subjects: Vec<Subject>,
}

impl Opener<'_> {
    fn add(&mut self, word: &str) -> Result<()> {
        if let Ok(collective) = word.parse::<Collective>() {
            return self.add_all(collective.even());
        }
        if word.parse::<Pattern>().is_ok() {
            return self.add(&format!("{word}/nccl"));
        }
        let subject = match is_file_of(word, "xml") {
            true => {
                let file = msccl::File::parse(word, &read_text(word, XML_BYTES_MAX)?)?;
                let (name, collective) = (word.to_owned(), file.collective().even());
                Subject {
                    name,
                    collective,
                    is_named: true,
                    source: Source::Msccl(file),
                }
            }
            false => self.chosen(word.parse().map_err(Error::msg)?)?,
        };
        self.subjects.push(subject);
        Ok(())
    }

    fn add_all(&mut self, collective: Collective) -> Result<()> {
        let nccl = Pattern::try_from(collective).map(|it| Choice::named(format!("{it}/nccl")));
        let choices = algorithms(collective).into_iter().chain(nccl).collect_vec();
        ensure!(
            !choices.is_empty(),
            "the library has no algorithm for {collective}"
        );
        for choice in choices {
            let subject = self.chosen(choice)?;
            self.subjects.push(Subject {
                is_named: false,
                ..subject
            });
        }
        Ok(())
    }

    fn chosen(&mut self, mut choice: Choice) -> Result<Subject> {
        let name = &choice.name;
        ensure!(
            !is_file_of(name, "toml"),
            "{name} is no algorithm: a topology goes after --topo, and selection rules after --rules"
        );
        // As in a rule, a short name is of the collective at hand.
        let is_short = !name.contains(['/', '.']) && !Path::new(name).exists();
        if let Some(last) = self
            .subjects
            .last()
            .filter(|it| is_short && it.collective != Collective::Custom)
        {
            choice.name = format!("{}/{name}", last.collective);
        }
        if let Some((prefix, _)) = choice
            .name
            .split_once('/')
            .filter(|it| it.1.eq_ignore_ascii_case("nccl"))
        {
            let pattern = prefix.parse()?;
            return self.nccl(pattern, choice);
        }
        let description = self.library.describe(&choice.name)?;
        choice.name = description.name;
        self.settle(&mut choice, |name| {
            description.params.iter().any(|it| it.name == name)
        });
        Ok(Subject::named(choice, description.implements))
    }

    fn nccl(&mut self, pattern: Pattern, mut choice: Choice) -> Result<Subject> {
        choice.name = format!("{pattern}/nccl");
        self.settle(&mut choice, |name| ["algo", "proto"].contains(&name));
        let mut pins = Pins::default();
        for (name, value) in &choice.params {
            pins.set(name, &value.to_string())?;
        }
        Ok(Subject {
            name: choice.to_string(),
            collective: pattern.collective().unwrap_or(Collective::Custom),
            is_named: true,
            source: Source::Nccl(pattern, pins),
        })
    }

    fn settle(&mut self, choice: &mut Choice, has: impl Fn(&str) -> bool) {
        for (name, value) in self.settings {
            if has(name) && !choice.params.contains_key(name) {
                choice
                    .params
                    .insert(name.clone(), Param::from(value.as_str()));
                self.used.insert(name.clone());
            }
        }
    }
}

/// Whatever is there and is no other kind of argument. JSON may be a stored schedule, a dump or a profile.
fn is_trace(word: &str, library: &Library) -> bool {
    let path = Path::new(word);
    let is_other = match is_schedule_file(path) {
        true => library.describe(word).is_ok(),
        false => ["star", "xml", "toml"]
            .iter()
            .any(|it| has_extension(word, it)),
    };
    word == "-" || path.exists() && !is_other && word.parse::<Collective>().is_err()
}

/// All of `paths` are of one job, as for `replay`.
fn trace(paths: &[&String], library: &Library) -> Result<Subject> {
    let name = match paths {
        [only] => (*only).clone(),
        _ => format!("{} and {} more", paths[0], paths.len() - 1),
    };
    let evidence = quadrille_traces::read(&paths.iter().map(PathBuf::from).collect_vec());
    let is_trace = evidence.as_ref().is_ok_and(|it| !it.is_empty());
    if !is_trace && is_schedule_file(Path::new(paths[0])) {
        // It is more likely a damaged schedule, so that error is the one to give.
        library.describe(paths[0])?;
    }
    let evidence = evidence.with_context(|| {
        format!("{name} is no .star file, .xml file or stored schedule, so it was read as a trace")
    })?;
    let diagnosis = quadrille_traces::diagnose(evidence.clone());
    diagnosis.warnings.iter().for_each(|warning| warn(warning));
    ensure!(
        diagnosis.verdict == Verdict::Ok,
        "only the trace of a healthy job can be timed, and of {name} `quadrille replay` says {}: {}",
        verdict_name(diagnosis.verdict),
        diagnosis.headline
    );
    let workload = Workload::new(evidence)
        .with_context(|| format!("{name} records no call that moves data between ranks"))?;
    Ok(Subject {
        name,
        collective: Collective::Custom,
        is_named: true,
        source: Source::Trace(workload),
    })
}
