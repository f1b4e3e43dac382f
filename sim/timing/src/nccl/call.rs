//! One call of NCCL, and its time.

use super::NcclProto;

pub(super) const MICROSECOND: f64 = 1e-6;

/// A call of some size, and how it is run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TunedCall {
    pub bytes: f64,
    /// Its index in the model.
    pub algorithm: usize,
    pub protocol: NcclProto,
}

/// The seconds in which data streams, and those in which it waits.
pub(super) struct CallTime {
    pub latency: f64,
    pub transfer: f64,
}
