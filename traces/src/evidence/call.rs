//! A call and its arguments.

use std::fmt;
use std::sync::Arc;

use quadrille_schedule::Collective;
use quadrille_schedule::text::squeeze;

use super::StackFrame;

/// One call. A large job has millions, so what repeats is shared.
#[derive(Clone, Debug, PartialEq)]
pub struct RankCall {
    /// An index into [`RankTrace::groups`](super::RankTrace::groups).
    pub group: u32,
    /// For a collective, its number in the group from 1, equal on all members. For a send or
    /// receive, the process's count of those in the group. 0 if the source has no such numbers:
    /// collectives are then counted from the trace's first, so every call must be listed.
    pub number: u64,
    /// What was called.
    pub signature: Arc<CallArgs>,
    /// How far it got.
    pub progress: CallState,
    /// Whether it was posted together with the call before it, as in `batch_isend_irecv`.
    pub is_batched: bool,
    /// How many sends and receives the source left out since the group's previous call.
    pub unrecorded: u16,
    /// The user's frames of the Python stack, innermost first.
    pub stack: Option<Arc<[StackFrame]>>,
    /// When it was made, in nanoseconds of the host's clock; 0 if unknown.
    pub time_ns: u64,
    /// Its line or entry.
    pub at: u32,
}

impl RankCall {
    /// A call that was made alone, with no stack or time.
    pub(crate) fn new(
        group: u32,
        number: u64,
        signature: Arc<CallArgs>,
        progress: CallState,
        at: u32,
    ) -> Self {
        Self {
            group,
            number,
            signature,
            progress,
            is_batched: false,
            unrecorded: 0,
            stack: None,
            time_ns: 0,
            at,
        }
    }

    pub(crate) fn is_completed(&self) -> bool {
        self.progress == CallState::Completed
    }

    /// Whether it is a send or a receive.
    pub(crate) fn is_message(&self) -> bool {
        self.signature.operation.is_point_to_point()
    }
}

/// How far a call got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallState {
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
pub struct CallArgs {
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

impl CallArgs {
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
            Operation::Collective(Collective::ReduceScatter) => self.output,
            // PyTorch's NCCL back end lists a scatter's two buffers the other way round.
            Operation::Collective(Collective::Scatter) => {
                let counts = [self.input, self.output].into_iter().flatten();
                counts.filter(|&count| count > 0).min()
            }
            Operation::Collective(Collective::Barrier) | Operation::Other(_) => None,
            Operation::Collective(collective) if collective.is_uneven() => None,
            _ => self.input.max(self.output),
        }
    }
}

/// Such as `allreduce of 512 float32`.
impl fmt::Display for CallArgs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.operation)?;
        if self.operation == Operation::Collective(Collective::Barrier) {
            return Ok(());
        }
        if let Some(count) = self.count().or(self.input) {
            let unit = if count == 1 { "element" } else { "elements" };
            let data_type = self.data_type.as_deref().unwrap_or(unit);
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
        let mut squeezed = squeeze(&lower);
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
