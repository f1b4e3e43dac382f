//! A healthy job's calls as a program that can be timed on another machine.

mod batches;
mod task;

use std::collections::BTreeMap;

use itertools::Itertools;
use quadrille_schedule::limits::{ELEMENT_BYTES, EXACT_COUNT_MAX};
use quadrille_schedule::{
    Arguments, BuildError, Case, Collective, Comm, Counts, Draft, Layout, Lengths, PostedRequest,
    Rank, RankBuilder, Site, Size, Spec, Stop, build,
};

use self::task::{CommTask, Posting, TaskKind};
use crate::evidence::{CallArgs, Evidence, Operation, RankCall};
use crate::job::{CallEntry, CallRef, JobView, RankTable};

/// Every rank's communication, without the computation in between.
#[derive(Debug)]
pub struct Workload {
    groups: Vec<Vec<Rank>>,
    tasks: Vec<CommTask>,
    /// For each rank, the tasks that it posts together and then awaits.
    batches: Vec<Vec<Vec<usize>>>,
    /// What was left out or assumed.
    pub notes: Vec<String>,
}

#[derive(Default)]
struct Collector {
    tasks: Vec<CommTask>,
    posts: Vec<Vec<Posting>>,
    guessed_sizes: usize,
}

impl Workload {
    /// From the best source that has calls on several ranks. It does not judge whether the job was healthy.
    pub fn new(evidence: Evidence) -> Option<Self> {
        let mut table = RankTable::new(evidence);
        std::iter::from_fn(|| table.next_job()).find_map(|job| Self::of_job(&job))
    }

    fn of_job(job: &JobView) -> Option<Self> {
        let mut found = Collector {
            posts: vec![Vec::new(); job.histories.len()],
            ..Collector::default()
        };
        (0..job.groups.len()).for_each(|group| found.add_calls(job, group));
        found.add_messages(job);
        for posts in &mut found.posts {
            posts.sort_by_key(|(at, ..)| (at.index, at.rank));
        }
        let (seen, unseen): (Vec<Rank>, Vec<Rank>) =
            job.ranks().partition(|&it| has_calls(job, it));
        let left_out =
            |rank: &Rank| job.history(*rank).calls.len() - found.posts[rank.index()].len();
        let left_out: usize = seen.iter().map(left_out).sum();
        let notes = [
            (
                left_out,
                "calls left out, since they move no data between ranks or not all who take part list them",
            ),
            (
                unseen.len(),
                "ranks that left no calls, and are taken to join only the collectives that others list",
            ),
            (
                found.guessed_sizes,
                "calls that lack a size or a type, and count as empty or as 4 bytes an element",
            ),
        ];
        let notes = notes.iter().filter(|(count, _)| *count > 0);
        (!found.tasks.is_empty()).then(|| Self {
            groups: job.groups.iter().map(|it| it.members.clone()).collect(),
            batches: batches::batches(&found.posts, &found.tasks),
            notes: notes
                .map(|(count, text)| format!("{text}: {count}"))
                .collect(),
            tasks: found.tasks,
        })
    }

    /// The number of ranks.
    pub fn ranks(&self) -> u32 {
        self.batches.len() as u32
    }

    /// The number of collectives and messages.
    pub fn task_count(&self) -> usize {
        self.tasks.len()
    }

    /// The sum of the sizes of a rank's calls, on the rank where that is largest.
    pub fn bytes(&self) -> u64 {
        let sum = |batches: &Vec<Vec<usize>>| {
            let tasks = batches.iter().flatten().map(|&task| &self.tasks[task]);
            tasks.fold(0, |sum, task| self.larger_buffer(task).saturating_add(sum))
        };
        self.batches.iter().map(sum).max().unwrap_or(0)
    }

    fn larger_buffer(&self, task: &CommTask) -> u64 {
        let parts = match task.kind {
            TaskKind::Call(collective, _) => collective.parts(self.groups[task.group].len() as u32),
            _ => 1,
        };
        task.bytes.saturating_mul(parts)
    }

    /// The size of an element of its [`draft`](Self::draft): the least in which every buffer can be counted.
    pub fn element_bytes(&self) -> u64 {
        let largest = self.tasks.iter().map(|it| self.larger_buffer(it)).max();
        let fits = |bytes: &u64| largest.unwrap_or(0) / bytes <= EXACT_COUNT_MAX;
        ELEMENT_BYTES.into_iter().find(fits).unwrap_or(8)
    }

    /// A program in which each call has scratch memory of its size, and names no algorithm.
    pub fn draft(&self, name: &str, layout: &Layout) -> Result<Draft, BuildError> {
        let (ranks, element_bytes) = (self.ranks(), self.element_bytes());
        if layout.ranks() != ranks {
            let why = format!("`{name}` is of {ranks} ranks, not {}", layout.ranks());
            return Err(BuildError::Precondition(why));
        }
        let mut spec = Spec::new(name);
        spec.commutative = true;
        let case = Case {
            lengths: Lengths::Exact(Counts::Uniform(0)),
            ..Case::new(Collective::Custom, layout.clone())
        };
        build(spec, &case, |rank| {
            rank.at(Site::Nowhere);
            let batches = &self.batches[rank.rank().index()];
            let mut comms = BTreeMap::new();
            // A group's twin with the same members must be made by all of them, used or not.
            for (group, members) in self.groups.iter().enumerate() {
                if members.binary_search(&rank.rank()).is_ok() {
                    let members = members.iter().map(|it| i64::from(it.0)).collect();
                    comms.insert(group, rank.create_group(Comm::WORLD, &members, false)?);
                }
            }
            batches.iter().try_for_each(|batch| {
                let tasks = batch.iter().map(|&task| &self.tasks[task]);
                let posted = tasks.map(|it| self.post(rank, comms[&it.group], it, element_bytes));
                let requests: Vec<PostedRequest> = posted.try_collect()?;
                rank.wait(requests)
            })
        })
    }

    fn post(
        &self,
        rank: &mut RankBuilder<'_>,
        comm: Comm,
        task: &CommTask,
        element_bytes: u64,
    ) -> Result<PostedRequest, Stop> {
        let members = &self.groups[task.group];
        let place = |rank: Rank| members.binary_search(&rank).unwrap_or(0) as i64;
        let parts = self.larger_buffer(task) / task.bytes.max(1);
        let count = task.bytes.div_ceil(element_bytes).saturating_mul(parts);
        let count = i64::try_from(count).unwrap_or(i64::MAX);
        let data = rank.scratch_elements(count)?;
        let (collective, root) = match task.kind {
            TaskKind::Message(from, to) if from == rank.rank() => {
                return rank.isend(comm, data, place(to));
            }
            TaskKind::Message(from, _) => return rank.irecv(comm, data, place(from)),
            TaskKind::Call(collective, root) => (collective, root),
        };
        let mut arguments = match collective {
            Collective::Alltoall => {
                Arguments::new(collective, Some(data), Some(rank.scratch_elements(count)?))
            }
            _ => rank.in_place_arguments(comm, collective, data)?,
        };
        arguments.root = place(root);
        rank.icall(comm, arguments)
    }
}

impl Collector {
    /// The collectives that every member lists, if it lists any calls at all.
    fn add_calls(&mut self, job: &JobView, index: usize) {
        let group = &job.groups[index];
        let (seen, unseen): (Vec<Rank>, Vec<Rank>) =
            group.members.iter().partition(|&&it| has_calls(job, it));
        let is_whole =
            |entries: &&[CallEntry]| seen.iter().eq(entries.iter().map(|it| &it.at.rank));
        let size = group.members.len();
        for entries in group.instances().filter(|it| size > 1 && is_whole(it)) {
            let first = &job.call(entries[0].at).signature;
            let Operation::Collective(collective) = first.operation else {
                continue;
            };
            if collective == Collective::Custom {
                continue;
            }
            let part = |call: &RankCall| part_bytes(&call.signature, size).0;
            let bytes = job.calls_of(entries).map(part).max().unwrap_or(0);
            self.guessed_sizes += usize::from(!part_bytes(first, size).1);
            let root = first.peer.and_then(|place| group.places.get(&place));
            let kind = TaskKind::Call(collective.even(), root.copied().unwrap_or(group.members[0]));
            for &rank in &unseen {
                self.posts[rank.index()].push((entries[0].at, self.tasks.len(), false));
            }
            let task = CommTask {
                group: index,
                kind,
                bytes,
            };
            self.add(job, entries.iter().map(|entry| entry.at), task);
        }
    }

    /// Histories may start late, but those of a healthy job end together, so ends pair off from the last.
    fn add_messages(&mut self, job: &JobView) {
        for ((group, from, to), [sends, receives]) in job.connections() {
            let members = &job.groups[group as usize];
            if from == to || !members.has(from) || !members.has(to) {
                continue;
            }
            for (&send, &receive) in sends.iter().rev().zip(receives.iter().rev()) {
                let (bytes, is_known) = part_bytes(&job.call(send).signature, 1);
                self.guessed_sizes += usize::from(!is_known);
                let (group, kind) = (group as usize, TaskKind::Message(from, to));
                let task = CommTask { group, kind, bytes };
                self.add(job, [send, receive].into_iter(), task);
            }
        }
    }

    fn add(&mut self, job: &JobView, calls: impl Iterator<Item = CallRef>, task: CommTask) {
        for at in calls {
            self.posts[at.rank.index()].push((at, self.tasks.len(), job.call(at).is_batched));
        }
        self.tasks.push(task);
    }
}

fn has_calls(job: &JobView, rank: Rank) -> bool {
    !job.history(rank).calls.is_empty()
}

/// The bytes in a part of a call, and whether the trace states them. Uneven parts are evened out.
fn part_bytes(signature: &CallArgs, members: usize) -> (u64, bool) {
    let count = match signature.operation {
        Operation::Collective(Collective::Barrier) => return (0, true),
        Operation::Collective(Collective::Alltoall) => None,
        _ => signature.count(),
    };
    let larger = signature.input.max(signature.output);
    let count = count.or(larger.map(|whole| whole.div_ceil(members as u64)));
    let width = signature.data_type.as_deref().and_then(type_bytes);
    let bytes = count
        .unwrap_or(0)
        .saturating_mul(width.unwrap_or(Size::FLOAT_BYTES));
    (bytes, count.and(width).is_some())
}

/// From the bits in a name such as `bfloat16` or `float8_e4m3fn`. Chakra counts `bytes`.
fn type_bytes(name: &str) -> Option<u64> {
    let mut numbers = name.split(|it: char| !it.is_ascii_digit());
    let bits = numbers.find_map(|it| it.parse::<u64>().ok());
    bits.map(|bits| bits.div_ceil(8))
        .or(["bool", "bytes"].contains(&name).then_some(1))
}

#[test]
fn a_type_gives_the_width_of_its_elements() {
    let widths = ["bfloat16", "float8_e4m3fn", "bytes", "other"].map(type_bytes);
    assert_eq!(widths, [Some(2), Some(1), Some(1), None]);
}
