//! The error of reading a dump.

/// Values in one dump, of which a real entry has about a hundred.
pub(super) const VALUES_MAX: usize = 1 << 25;

/// Why a dump could not be read.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message explains its variant")]
pub enum DumpError {
    #[error("the dump ends early; its process may have died while writing it")]
    CutShort,
    #[error("the pickle is damaged at byte {0}")]
    Damaged(usize),
    #[error("the pickle would run code at byte {0}, which no dump does")]
    RunsCode(usize),
    #[error("the dump is past the limit of {VALUES_MAX} values")]
    TooLarge,
    #[error("the pickle refers to its own contents far more often than a dump does")]
    Repetitive,
    #[error("the JSON is damaged: {0}")]
    Json(#[from] serde_json::Error),
    #[error("it is not a Flight Recorder dump")]
    NotADump,
    #[error("entry {0} names no operation")]
    BadEntry(usize),
    #[error("a dump does not hold its rank, so the file's name must end in it, as `trace_3` does")]
    NoRank,
}
