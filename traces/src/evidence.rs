//! What the readers found, before any judgement. Whatever a source does not state is left unknown.

use std::fmt;
use std::sync::Arc;

use quadrille_schedule::{Collective, Rank};

/// Everything that was read about one job.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// What each file says of each process. Several may be about the same rank.
    pub accounts: Vec<Account>,
    /// The number of ranks, where a source states it.
    pub world_size: Option<u32>,
    /// Files that were damaged or only partly used, each by name.
    pub warnings: Vec<String>,
}

impl Evidence {
    /// Whether nothing was read but empty or damaged dumps.
    pub fn is_empty(&self) -> bool {
        self.accounts.iter().all(Account::is_empty)
    }

    /// Adds what another file gave.
    pub fn extend(&mut self, other: Self) {
        self.accounts.extend(other.accounts);
        self.world_size = self.world_size.max(other.world_size);
        self.warnings.extend(other.warnings);
    }
}

/// What one source in one file says of one process, or of one rank if a process drives several.
#[derive(Clone, Debug)]
pub struct Account {
    /// The file, as the user would name it.
    pub file: Arc<str>,
    /// The kind of source, which says what silence means.
    pub source: Source,
    /// Whose account it is. With nothing known, its events are about the job as a whole.
    pub process: Process,
    /// Whether calls may be absent from it, so that silence proves nothing: a log whose launcher
    /// folded repeated lines, or a file that was cut short.
    pub is_lossy: bool,
    /// The groups that the process is in.
    pub groups: Vec<Membership>,
    /// Its calls, in the order it made them.
    pub calls: Vec<Call>,
    /// What else happened to it, in order.
    pub events: Vec<Event>,
}

impl Account {
    /// An account with nothing in it yet.
    pub fn new(file: Arc<str>, source: Source, process: Process) -> Self {
        Self {
            file,
            source,
            process,
            is_lossy: false,
            groups: Vec::new(),
            calls: Vec::new(),
            events: Vec::new(),
        }
    }

    /// Whether it holds no group, call or event.
    pub fn is_empty(&self) -> bool {
        self.groups.is_empty() && self.calls.is_empty() && self.events.is_empty()
    }

    /// The citation of the line or entry `at`.
    pub fn cite(&self, at: u32) -> Citation {
        self.source.cite(&self.file, at)
    }
}

/// The kinds of source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// A Flight Recorder dump: the latest calls, numbered, with their progress.
    Recorder(Backend),
    /// NCCL's debug log: every call as it was enqueued, and nothing on completion.
    CallLog,
    /// Chakra, an execution trace or Kineto: a stretch of a job that ran. Ranks may be absent.
    Profile,
    /// A RAS report: counts of calls, and no calls.
    Snapshot,
    /// Watchdog, fingerprint, traceback and launcher messages: only calls that went wrong.
    Messages,
}

impl Source {
    /// The citation of the line or entry `at` of `file`; `u32::MAX` stands for the whole file.
    pub fn cite(self, file: &Arc<str>, at: u32) -> Citation {
        let place = match self {
            _ if at == u32::MAX => Place::File,
            Self::Recorder(_) | Self::Profile => Place::Entry(at),
            Self::CallLog | Self::Messages | Self::Snapshot => Place::Line(at),
        };
        let file = file.clone();
        Citation { file, place }
    }
}

/// How the library behind a dump behaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Backend {
    /// NCCL and its ports: the CPU runs ahead of the calls, and completion is reliable.
    Stream,
    /// Gloo: sends and receives are not recorded, and a call that failed can read as finished.
    Gloo,
    /// Our executor.
    Quadrille,
}

/// What identifies a process. Accounts are joined on the rank, or else on host and pid.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Process {
    /// The global rank. Never a local rank, a device or a rank in a subgroup.
    pub rank: Option<Rank>,
    /// The host's name or address.
    pub host: Option<String>,
    /// The process id.
    pub pid: Option<u32>,
    /// The GPU's bus id, or failing that its index.
    pub device: Option<String>,
}

/// One process's view of a group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Membership {
    /// What all members call the group: PyTorch's name, NCCL's `commId`, or for a split something
    /// made of its parent's name, its number and its colour. Empty if the source does not say.
    pub name: String,
    /// Such as `default_pg` or `mesh_tp`; may be empty.
    pub description: String,
    /// Whether it is known to hold all ranks, in order.
    pub is_world: bool,
    /// The global ranks of all members, in group order.
    pub members: Option<Arc<[Rank]>>,
    /// The number of members.
    pub size: Option<u32>,
    /// This process's rank in the group.
    pub rank: Option<u32>,
    /// The number of the latest call that the process enqueued; 0 if it is known to have made none.
    pub enqueued: Option<u64>,
    /// The number of the latest call that completed; 0 if none has.
    pub completed: Option<u64>,
    /// How many calls of each kind it has launched, for a [`Source::Snapshot`].
    pub launched: Vec<(Operation, u64)>,
    /// How long a call may take, in milliseconds.
    pub timeout_ms: Option<u64>,
    /// The line of the counters, or else the first that names the group.
    pub at: u32,
}

/// One call. A large job has millions, so what repeats is shared.
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    /// An index into [`Account::groups`].
    pub group: u32,
    /// For a collective, its number in the group from 1, equal on all members. For a send or
    /// receive, the process's count of those in the group. 0 if the source has no such numbers:
    /// collectives are then counted from the account's first, so every call must be listed.
    pub number: u64,
    /// What was called.
    pub signature: Arc<Signature>,
    /// How far it got.
    pub progress: Progress,
    /// Whether it was posted together with the call before it, as in `batch_isend_irecv`.
    pub is_batched: bool,
    /// How many sends and receives the source left out since the group's previous call.
    pub unrecorded: u16,
    /// The user's frames of the Python stack, innermost first.
    pub stack: Option<Arc<[Frame]>>,
    /// When it was made, in nanoseconds of the host's clock; 0 if unknown.
    pub time_ns: u64,
    /// Its line or entry.
    pub at: u32,
}

/// How far a call got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// The source does not say.
    Unknown,
    /// It had not finished when the source was written.
    Open,
    /// It had begun on the device and not finished. Only some sources tell this from `Open`.
    Started,
    /// It timed out or raised an error.
    Failed,
    /// It finished.
    Completed,
}

/// The arguments of a call, as far as they are known.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Signature {
    /// What kind of call it is.
    pub operation: Operation,
    /// Elements in this rank's input, over all tensors. For a receive, the elements expected.
    pub input: Option<u64>,
    /// Elements in its output, over all tensors.
    pub output: Option<u64>,
    /// The element type, from [`data_type`].
    pub data_type: Option<String>,
    /// The root, or the peer of a send or receive, as a rank in the group.
    pub peer: Option<u32>,
    /// The reduction operator: `sum`, `prod`, `max`, `min`, `avg`.
    pub operator: Option<String>,
}

impl Signature {
    /// A call of which only the kind is known.
    pub fn of(operation: Operation) -> Self {
        Self {
            operation,
            input: None,
            output: None,
            data_type: None,
            peer: None,
            operator: None,
        }
    }

    /// The number of elements that all who take part must agree on, if there is one.
    pub fn count(&self) -> Option<u64> {
        match self.operation {
            Operation::Collective(Collective::Allgather | Collective::Gather) => self.input,
            Operation::Collective(Collective::ReduceScatter | Collective::Scatter) => self.output,
            Operation::Collective(Collective::Barrier) | Operation::Other(_) => None,
            Operation::Collective(collective) if collective.is_uneven() => None,
            _ => self.input.max(self.output),
        }
    }
}

/// Such as `allreduce of 512 float32`.
impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.operation)?;
        if self.operation == Operation::Collective(Collective::Barrier) {
            return Ok(());
        }
        if let Some(count) = self.count().or(self.input) {
            let data_type = self.data_type.as_deref().unwrap_or("elements");
            write!(f, " of {count} {data_type}")?;
        }
        match (&self.operation, self.peer) {
            (Operation::Send, Some(peer)) => write!(f, " to member {peer}"),
            (Operation::Recv, Some(peer)) => write!(f, " from member {peer}"),
            (_, Some(root)) => write!(f, " with root {root}"),
            (_, None) => Ok(()),
        }?;
        let operator = self.operator.iter().find(|operator| *operator != "sum");
        operator.map_or(Ok(()), |operator| write!(f, " by {operator}"))
    }
}

/// The kinds of call.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Operation {
    /// A collective that we know. Use the `v` form if sizes may differ between ranks.
    Collective(Collective),
    /// A send.
    Send,
    /// A receive.
    Recv,
    /// Any other call that all members make, by its name in lower case.
    Other(String),
}

impl Operation {
    /// Takes every library's spelling: `all_reduce`, `ALLREDUCE`, `_ALLGATHER_BASE`, `AlltoAll`.
    pub fn named(name: &str) -> Self {
        let lower = name.trim().to_lowercase();
        let mut squeezed = lower.replace(['_', '-', ' '], "");
        for variant in ["coalesced", "base", "oop", "single", "intotensor", "tensor"] {
            if let Some(stem) = squeezed.strip_suffix(variant) {
                squeezed.truncate(stem.len());
            }
        }
        match squeezed.as_str() {
            "send" | "isend" => Self::Send,
            "recv" | "irecv" | "recvanysource" => Self::Recv,
            "allreducebarrier" => Self::Collective(Collective::Barrier),
            // Split lists are never recorded, so any all-to-all may be uneven.
            "alltoall" => Self::Collective(Collective::Alltoallv),
            name => name.parse().map_or(Self::Other(lower), Self::Collective),
        }
    }

    /// Whether no member can finish it before all have come.
    pub fn synchronises(&self) -> bool {
        use Collective::*;
        matches!(self, Self::Collective(collective) if matches!(collective.even(), Allreduce | Allgather | ReduceScatter | Alltoall | Barrier))
    }

    /// Whether it is a send or a receive.
    pub fn is_point_to_point(&self) -> bool {
        matches!(self, Self::Send | Self::Recv)
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Collective(Collective::Alltoallv) => "alltoall",
            Self::Collective(collective) => collective.name(),
            Self::Send => "send",
            Self::Recv => "recv",
            Self::Other(name) => name,
        })
    }
}

/// One spelling for an element type: `Float`, `torch.float32` and `float32` all give `float32`.
pub fn data_type(name: &str) -> String {
    let lower = name.trim().to_lowercase();
    match lower.trim_start_matches("torch.") {
        "float" => "float32",
        "double" => "float64",
        "half" => "float16",
        "byte" => "uint8",
        "char" => "int8",
        "short" => "int16",
        "int" => "int32",
        "long" => "int64",
        other => other,
    }
    .to_owned()
}

/// A frame of a stack.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Frame {
    /// The function, demangled; may be empty.
    pub function: String,
    /// The source file or the library.
    pub file: String,
    /// The line, or 0.
    pub line: u32,
}

impl Frame {
    /// Whether it is inside PyTorch or Python itself.
    pub fn is_framework(&self) -> bool {
        let file = self.file.replace('\\', "/");
        let is_standard = file.contains("/lib/python") && !self.is_installed();
        is_standard
            || file.contains("/torch/")
            || file.starts_with("torch/")
            || file.starts_with("<frozen")
    }

    /// Whether it is inside an installed package.
    pub fn is_installed(&self) -> bool {
        self.file.contains("site-packages") || self.file.contains("dist-packages")
    }

    /// The innermost line of the user's own program, or failing that of a package other than PyTorch.
    pub fn of_user(stack: &[Self]) -> Option<&Self> {
        let mut outside = stack
            .iter()
            .filter(|frame| frame.line > 0 && !frame.is_framework());
        let own = outside.clone().find(|frame| !frame.is_installed());
        own.or_else(|| outside.next())
    }
}

/// Something other than a call that happened to a process.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// What happened.
    pub what: Happening,
    /// The source's own words, on one line.
    pub text: String,
    /// The stack, innermost first; may be empty.
    pub stack: Vec<Frame>,
    /// The test that was running.
    pub test: Option<String>,
    /// Its line.
    pub at: u32,
}

/// The kinds of event. A `group` is an index into [`Account::groups`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Happening {
    /// It began to create a communicator, and did or did not finish. A split names its `parent`,
    /// and which of the parent's splits it is, from 1. With no `group` it asked for no colour.
    Creation {
        group: Option<u32>,
        parent: Option<(u32, u64)>,
        is_complete: bool,
    },
    /// It passed a colour that no split takes.
    InvalidColor(Option<i64>),
    /// It passed a root or peer that is not in the group.
    InvalidPeer,
    /// It found these global ranks on one GPU.
    DuplicateDevice(Vec<Rank>),
    /// It failed for a reason of its own: a fault signal, an uncaught exception that is not about
    /// communication, a CUDA error, no memory, a call of `MPI_Abort`.
    Crash(Option<LazyCreation>),
    /// It saw that sizes differ, but not who is wrong: gloo's preamble check, a truncated message.
    SizeConflict,
    /// Communication failed under it, as it does for victims: a timeout, a closed connection, a
    /// remote error, the abort that follows a watchdog's timeout.
    CommunicationError,
    /// It gave up waiting for these global ranks by name: for rank 0's unique id, in a monitored barrier.
    WaitedFor(Vec<Rank>),
    /// It is alive but blocked outside communication: its watchdog got stuck.
    Unresponsive,
    /// Another process reports it dead or silent, as RAS does.
    Unreachable,
    /// Its launcher reports how it ended: an exit status, or a signal's number negated. `is_first`
    /// if the launcher calls it the first failure, which may still be a victim's.
    Exit { status: i32, is_first: bool },
    /// The launcher or the scheduler ended it or the job: clean-up, a time limit, a cancellation.
    Terminated,
    /// It destroyed its communicators or otherwise ended in good order.
    Finished,
}

/// A crash inside the creation of a communicator that a call set off.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LazyCreation {
    /// What was being created, such as `UCC team`.
    pub object: String,
    /// The user's call that set it off.
    pub trigger: Option<Operation>,
    /// The library's own collective that was running.
    pub internal: Option<Operation>,
}

/// Where a fact was read.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Citation {
    /// The file.
    pub file: Arc<str>,
    /// The place in it.
    pub place: Place,
}

/// A place in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Place {
    /// The file as a whole.
    File,
    /// A line, from 1.
    Line(u32),
    /// An index into a dump's entries, from 0, or a profile's node id.
    Entry(u32),
}

impl fmt::Display for Citation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.place {
            Place::File | Place::Line(0) => write!(f, "{}", self.file),
            Place::Line(line) => write!(f, "{}:{line}", self.file),
            Place::Entry(entry) => write!(f, "{}, entry {entry}", self.file),
        }
    }
}
