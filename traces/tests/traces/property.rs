//! Random faults in random mesh programs, written out as dumps and logs.
//!
//! `QUADRILLE_TRIALS` sets how many, and `QUADRILLE_KEEP` a folder for the files of those that fail.

use std::collections::BTreeMap;

use quadrille_traces::diagnosis::Verdict;
use rand::prelude::*;
use rayon::prelude::*;

use crate::dumps::{self, Style};
use crate::mesh::{Fault, Messages, STEPS, random_job};
use crate::run::{Op, RankCall, Run};
use crate::{Files, culprits, diagnose, summary, transcripts};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Form {
    Nccl,
    NcclActiveOnly,
    Gloo,
    GlooAfterError,
    CallLog,
    Watchdog,
}

const FORMS: [Form; 6] = [
    Form::Nccl,
    Form::NcclActiveOnly,
    Form::Gloo,
    Form::GlooAfterError,
    Form::CallLog,
    Form::Watchdog,
];

#[derive(Debug)]
struct Trial {
    seed: u64,
    form: Form,
    style: Style,
    fault: Fault,
    culprit: usize,
    /// The call that the fault replaced, and which step it is in.
    call: RankCall,
    step: usize,
    has_messages: bool,
    /// Whether the culprit hung within a step of its fault.
    is_prompt: bool,
    run: Run,
}

#[test]
fn the_injected_rank_is_convicted_and_never_another() {
    let count = std::env::var("QUADRILLE_TRIALS").map_or(1500, |count| count.parse().unwrap());
    let outcomes: Vec<_> = (0..count)
        .into_par_iter()
        .filter_map(|seed| Some((seed, Trial::new(seed)?.judge())))
        .collect();
    let mut failures: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for (seed, outcome) in &outcomes {
        if let Err((sort, details)) = outcome {
            failures
                .entry(sort)
                .or_default()
                .push(format!("seed {seed}: {details}"));
        }
    }
    let report = failures.iter().map(|(sort, cases)| {
        format!(
            "{} times {sort}, as with\n    {}",
            cases.len(),
            cases[..cases.len().min(2)].join("\n    ")
        )
    });
    assert!(
        failures.is_empty(),
        "{}",
        report.collect::<Vec<_>>().join("\n")
    );
    let convictions = outcomes
        .iter()
        .filter(|(_, outcome)| *outcome == Ok(true))
        .count();
    println!("{} jobs, {convictions} convictions", outcomes.len());
    assert!(convictions > outcomes.len() / 2);
}

#[test]
fn a_rank_that_may_wait_in_a_message_is_not_taken_for_absent() {
    for seed in [12_487, 14_243, 17_930, 18_709] {
        let trial = Trial::new(seed).unwrap();
        let convicted = culprits(&diagnose(&trial.files()));
        assert!(
            convicted.iter().all(|&rank| rank as usize == trial.culprit),
            "seed {seed}"
        );
    }
}

impl Trial {
    fn new(seed: u64) -> Option<Self> {
        let rng = &mut StdRng::seed_from_u64(seed);
        let (form, fault, has_messages) = (
            *FORMS.choose(rng)?,
            *Fault::ALL.choose(rng)?,
            rng.random_ratio(1, 3),
        );
        let is_gloo = matches!(form, Form::Gloo | Form::GlooAfterError);
        // Gloo's dumps show no trace of messages in a group that has no collectives.
        let route = match has_messages {
            true if is_gloo || rng.random() => Messages::InWorld,
            true => Messages::InColumns,
            false => Messages::None,
        };
        let mut job = random_job(rng, route);
        let has_messages = job.programs[0].iter().any(RankCall::is_message);
        let culprit = rng.random_range(0..job.programs.len());
        let step_len = (job.programs[culprit].len() - 2) / STEPS;
        // Within the first step, an inner loop that ends cannot be told from a rank that changes.
        let is_edit = !matches!(
            fault,
            Fault::None | Fault::Stall | Fault::Death | Fault::Network
        );
        let first_step = if is_gloo && has_messages {
            2
        } else {
            is_edit.into()
        };
        let step = rng.random_range(first_step..STEPS - 1);
        let at = 1 + step * step_len + rng.random_range(0..step_len);
        let call = job.programs[culprit][at];
        fault.inject(&mut job.programs[culprit], at)?;
        let style = Style {
            is_gloo,
            is_after_error: form == Form::GlooAfterError,
            lead: rng.random_range(0..2 * step_len),
            capacity: rng
                .random_ratio(1, 3)
                .then(|| rng.random_range(7..9) * step_len),
            is_active_only: form == Form::NcclActiveOnly,
            is_batched: form == Form::Nccl && rng.random(),
            is_json: rng.random(),
        };
        let capacity = style.capacity.map(|capacity| {
            if style.is_gloo {
                capacity / 2
            } else {
                capacity * 3 / 4
            }
        });
        let run = job.run((fault == Fault::Network).then_some((culprit, at)));
        let is_prompt = run.done[culprit] <= at + step_len;
        Some(Self {
            seed,
            is_prompt,
            form,
            style: Style { capacity, ..style },
            fault,
            culprit,
            call,
            step,
            has_messages,
            run,
        })
    }

    fn files(&self) -> Files {
        let dead = (self.fault == Fault::Death).then_some(self.culprit);
        let log = |text: String| vec![("job.log".to_owned(), text.into_bytes())];
        match self.form {
            Form::CallLog => log(transcripts::calls(&self.run, self.style.lead)),
            Form::Watchdog => log(transcripts::watchdog(&self.run, self.style.lead, dead)),
            _ => self
                .run
                .ranks()
                .filter(|&rank| Some(rank) != dead)
                .map(|rank| dumps::file(&self.run, rank, self.style))
                .collect(),
        }
    }

    /// Whether the culprit was convicted, or the sort of failure and its details.
    fn judge(&self) -> Result<bool, (String, String)> {
        let diagnosis = diagnose(&self.files());
        let convicted = culprits(&diagnosis);
        let is_guilty = self.run.hangs() && self.fault != Fault::Network;
        let sort = match &convicted[..] {
            _ if !self.run.hangs() && diagnosis.verdict == Verdict::Fail => {
                "an alarm on a healthy job"
            }
            [] if is_guilty && self.left_evidence() => "nobody was convicted",
            [] if self.run.hangs() && self.shows_hang() && diagnosis.verdict != Verdict::Fail => {
                "a hang was not seen"
            }
            [] => return Ok(false),
            [rank] if is_guilty && *rank as usize == self.culprit => return Ok(true),
            _ => "an innocent rank was convicted",
        };
        let Self {
            culprit,
            call,
            step,
            style,
            run,
            ..
        } = self;
        let details = format!(
            "rank {culprit} of {}, step {step}, {call:?}, json {} capacity {:?} messages {}: {}: {}",
            run.done.len(),
            style.is_json,
            style.capacity,
            self.has_messages,
            summary(&diagnosis),
            Vec::from_iter(
                diagnosis
                    .findings
                    .iter()
                    .map(|finding| finding.message.as_str())
            )
            .join("; ")
        );
        if let Some(folder) = std::env::var_os("QUADRILLE_KEEP") {
            let folder = std::path::Path::new(&folder).join(self.seed.to_string());
            std::fs::create_dir_all(&folder).unwrap();
            self.files()
                .iter()
                .for_each(|(name, bytes)| std::fs::write(folder.join(name), bytes).unwrap());
        }
        Err((
            format!("{sort}: {:?} in {:?}", self.fault, self.form),
            details,
        ))
    }

    /// Gloo records no message, and after an error no call is open.
    fn shows_hang(&self) -> bool {
        let is_in_collective = |rank| {
            self.run
                .open_call(rank)
                .is_some_and(|call| !call.is_message())
        };
        self.form != Form::GlooAfterError
            && (self.form != Form::Gloo || self.run.ranks().any(is_in_collective))
    }

    /// Whether what was written tells the culprit from the others.
    fn left_evidence(&self) -> bool {
        let members = self.run.job.groups[self.call.group].len();
        let has_majority = members > 2 && !self.call.is_message();
        let has_history =
            self.step >= 3 && !matches!(self.form, Form::NcclActiveOnly | Form::Watchdog);
        let is_recorded = !(self.style.is_gloo && self.has_messages);
        let is_alltoall = self.call.op == Op::AllToAll;
        is_recorded
            && match (self.fault, self.form) {
                // A watchdog gives a live rank's counters for the default group only.
                (Fault::Stall, Form::Watchdog) => self.call.group == 0 && has_majority,
                (Fault::Death, Form::Watchdog) => false,
                // A log of calls does not show whether a message has arrived.
                (Fault::Stall | Fault::Death, Form::CallLog) => !self.has_messages,
                // Gloo does not list members, so before a group's first call, one that never comes is unseen.
                (Fault::Stall, Form::Gloo | Form::GlooAfterError) => self.step > 0,
                (Fault::Death, Form::Gloo) => {
                    self.step > 0 && self.culprit + 1 < self.run.done.len()
                }
                (Fault::Death, Form::GlooAfterError) => false,
                (Fault::Stall | Fault::Death, _) => true,
                // Only earlier steps show that an all-to-all's shares are meant to be equal.
                (Fault::Size, Form::Nccl | Form::Gloo) if is_alltoall => has_history,
                (Fault::Size, _) if is_alltoall => false,
                (Fault::DataType, Form::Watchdog) => false,
                (Fault::Size | Fault::DataType | Fault::Operation, _)
                | (Fault::Root, Form::CallLog) => has_majority || has_history,
                (
                    Fault::Skip | Fault::Repeat | Fault::Swap,
                    Form::Nccl | Form::Gloo | Form::GlooAfterError,
                ) => has_history && self.is_prompt,
                _ => false,
            }
    }
}
