//! Writes a fault as a small program in the schedule language.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use itertools::Itertools;
use quadrille_check::rank_list;
use quadrille_schedule::{Collective, Rank};

use crate::diagnosis::Finding;
use crate::evidence::Operation;
use crate::job::{CallRef, JobView, SPLIT};

/// A job up to this size keeps its ranks. Of a larger one, a few of each part are enough.
const RANKS_KEPT: usize = 16;
const RANKS_OF_A_PART: usize = 2;

/// What each rank that matters does.
pub(crate) type Reproducer = BTreeMap<Rank, Vec<ReproOp>>;

/// One call in a [`Reproducer`].
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct ReproOp {
    /// An index into the job's groups, or none for all ranks.
    pub group: Option<u32>,
    pub operation: Operation,
    /// The peer of a send or receive, or a root other than the first member.
    pub root: Option<Rank>,
    pub color: i64,
    /// Whether its size differs from the others'.
    pub is_resized: bool,
    /// Whether it is awaited together with the one before.
    pub is_batched: bool,
    /// What the job really did, and where.
    pub remark: String,
}

impl ReproOp {
    pub fn on_world(operation: Operation) -> Self {
        Self {
            group: None,
            operation,
            root: None,
            color: 0,
            is_resized: false,
            is_batched: false,
            remark: String::new(),
        }
    }

    pub fn of(job: &JobView, at: CallRef) -> Self {
        let call = job.call(at);
        let site = job
            .frame(at)
            .map(|frame| format!(", at {}:{}", frame.file, frame.line));
        Self {
            group: (!job.group_of(at).is_world).then_some(call.group),
            root: job.peer(call),
            remark: format!("{}{}", call.signature, site.unwrap_or_default()),
            ..Self::on_world(call.signature.operation.clone())
        }
    }

    /// What the call `at` waits for another rank to do.
    pub fn answering(job: &JobView, at: CallRef) -> Self {
        let op = Self {
            remark: "never reached".to_owned(),
            ..Self::of(job, at)
        };
        let operation = match op.operation {
            Operation::Send => Operation::Recv,
            Operation::Recv => Operation::Send,
            _ => return op,
        };
        Self {
            operation,
            root: Some(at.rank),
            ..op
        }
    }
}

pub(crate) fn program(job: &JobView, finding: &Finding, repro: &Reproducer) -> String {
    let kept = KeptRanks::new(job, repro);
    let size = kept.ranks.len();
    let mut lines = vec![comment(&format!("{}: {}", finding.kind, finding.message))];
    if !kept.ranks.iter().copied().eq((0..size as u32).map(Rank)) {
        lines.push(comment(&format!(
            "Ranks 0 to {} stand for the job's ranks {}.",
            size - 1,
            kept.ranks.iter().join(", ")
        )));
    }
    let mut parts: IndexMap<Vec<String>, Vec<usize>> = IndexMap::new();
    for (index, rank) in kept.ranks.iter().enumerate() {
        let ops = repro.get(rank).map_or(&[][..], Vec::as_slice);
        parts.entry(kept.statements(ops)).or_default().push(index);
    }
    lines.push("\ndef step(comm, data):".to_owned());
    for (index, members) in &kept.groups {
        let label = comment(&job.groups[*index as usize].label);
        lines.push(format!(
            "    {} = comm.new_group({members:?})  {label}",
            kept.group_name(Some(*index))
        ));
    }
    // The largest part takes the `else`, and ranks with nothing to do take no branch.
    let has_idle = parts.shift_remove(&Vec::new()).is_some();
    parts.sort_by(|_, a, _, b| a.len().cmp(&b.len()));
    for (index, (statements, ranks)) in parts.iter().enumerate() {
        let test = match &ranks[..] {
            [only] => format!("comm.rank == {only}"),
            _ => format!("comm.rank in {ranks:?}"),
        };
        let branch = match (index, !has_idle && index + 1 == parts.len()) {
            (0, true) => None,
            (0, false) => Some(format!("    if {test}:")),
            (_, true) => Some("    else:".to_owned()),
            (_, false) => Some(format!("    elif {test}:")),
        };
        let indent = if branch.is_some() { "        " } else { "    " };
        lines.extend(branch);
        lines.extend(statements.iter().map(|it| format!("{indent}{it}")));
    }
    let is_idle = |rank| repro.get(rank).is_some_and(Vec::is_empty);
    let idle = kept.ranks.iter().positions(is_idle);
    let idle = idle.map(|index| Rank(index as u32)).collect_vec();
    if !idle.is_empty() {
        lines.push(format!("    # Missing from the call: {}.", rank_list(idle)));
    }
    lines.push(format!("\nprogram(step, requires = [commutative, lambda case: case.size == {size}], cases = [{{\"ranks\": {size}}}])\n"));
    lines.join("\n")
}

/// Text from a dump or a log must not end the comment that it is written into.
fn comment(text: &str) -> String {
    let is_break = |letter: char| letter.is_control() || letter.is_whitespace();
    format!("# {}", text.replace(is_break, " "))
}

/// The ranks and groups that are kept.
struct KeptRanks {
    ranks: Vec<Rank>,
    /// Their members, as indices into the kept ranks.
    groups: BTreeMap<u32, Vec<usize>>,
}

impl KeptRanks {
    fn new(job: &JobView, repro: &Reproducer) -> Self {
        let ops = || repro.values().flatten();
        let named = repro.keys().last().map_or(0, |rank| rank.index() + 1);
        let size = job.histories.len().max(named);
        let mut ranks = (0..size as u32).map(Rank).collect_vec();
        if size > RANKS_KEPT {
            let parts = repro.keys().copied().into_group_map_by(|rank| &repro[rank]);
            let firsts = parts
                .values()
                .flat_map(|it| it.iter().take(RANKS_OF_A_PART));
            let roots = ops().flat_map(|op| &op.root).filter(|it| it.index() < size);
            ranks = firsts.chain(roots).copied().sorted().dedup().collect();
        }
        let with_members = |group: u32| {
            let is_member =
                |&rank| job.groups[group as usize].has(rank) && repro.contains_key(&rank);
            (group, ranks.iter().positions(is_member).collect())
        };
        let used = ops().filter_map(|op| op.group).unique();
        let groups = used.map(with_members).collect();
        Self { ranks, groups }
    }

    fn group_name(&self, group: Option<u32>) -> String {
        let index = self.groups.keys().position(|&known| Some(known) == group);
        index.map_or("comm".to_owned(), |index| format!("group{}", index + 1))
    }

    /// A global rank as a rank of a group; past its end if it is not a member.
    fn place(&self, group: Option<u32>, rank: Rank) -> usize {
        let outside = self.ranks.len();
        let index = self.ranks.binary_search(&rank).unwrap_or(outside);
        let in_group = |group| self.groups[&group].binary_search(&index).unwrap_or(outside);
        group.map_or(index, in_group)
    }

    fn statements(&self, ops: &[ReproOp]) -> Vec<String> {
        let statement = |batch: &[ReproOp]| {
            let code = match batch {
                [op] => self.call(op, false),
                _ => format!(
                    "wait({})",
                    batch.iter().map(|op| self.call(op, true)).join(", ")
                ),
            };
            match batch[0].remark.as_str() {
                "" => code,
                remark => format!("{code}  {}", comment(remark)),
            }
        };
        ops.chunk_by(|_, next| next.is_batched)
            .map(statement)
            .collect()
    }

    fn call(&self, op: &ReproOp, is_request: bool) -> String {
        let method = self.group_name(op.group) + if is_request { ".i" } else { "." };
        let place = op.root.map_or(0, |root| self.place(op.group, root));
        let data = if op.is_resized {
            "data.chunks(2)[0]"
        } else {
            "data"
        };
        match &op.operation {
            // Calls that are under way together cannot share a buffer, so these pass none.
            Operation::Send if is_request => format!("{method}send(to = {place})"),
            Operation::Recv if is_request => format!("{method}recv(source = {place})"),
            Operation::Send => format!("{method}send({data}, {place})"),
            Operation::Recv => format!("{method}recv({data}, {place})"),
            _ if is_request => format!("{method}barrier()"),
            Operation::Other(name) if name == SPLIT => {
                format!("{method}split(color = {})", op.color)
            }
            Operation::Collective(Collective::Barrier) => format!("{method}barrier()"),
            Operation::Collective(collective) if collective.has_root() => {
                format!("{method}{}({data}, root = {place})", collective.even())
            }
            Operation::Collective(collective) if *collective != Collective::Custom => {
                format!("{method}{}({data})", collective.even())
            }
            // A scan stands in for a call that the language lacks, since no trace has one.
            _ => format!("{method}scan({data})"),
        }
    }
}
