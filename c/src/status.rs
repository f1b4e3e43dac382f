//! Turns errors and panics into status codes, and keeps each thread's latest.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use quadrille_exec::{Error, ErrorKind};
use quadrille_schedule::Rank;

macro_rules! invalid {
    ($($message:tt)+) => { $crate::status::CError::invalid(format!($($message)+)) };
}

/// `quadrille_status`.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum RawStatus {
    Ok = 0,
    InvalidArgument = 1,
    NotSupported = 2,
    Mismatch = 3,
    Timeout = 4,
    PeerFailed = 5,
    Aborted = 6,
    Nccl = 7,
    Cuda = 8,
    Io = 9,
    Internal = 10,
}

pub struct CError {
    status: RawStatus,
    pub message: String,
    pub rank: Option<Rank>,
}

thread_local! {
    static LATEST: RefCell<(CString, Option<Rank>)> = RefCell::default();
}

/// The body of every function that can fail.
pub fn guard(body: impl FnOnce() -> Result<(), CError>) -> RawStatus {
    let error = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return RawStatus::Ok,
        Ok(Err(error)) => error,
        Err(_) => CError {
            status: RawStatus::Internal,
            ..CError::invalid("Quadrille panicked, and said why on standard error")
        },
    };
    let message = CString::new(error.message.replace('\0', " ")).unwrap_or_default();
    // A thread's storage is gone by the time that `atexit` handlers run.
    let _ = LATEST.try_with(|latest| latest.replace((message, error.rank)));
    error.status
}

impl CError {
    pub fn invalid(message: impl ToString) -> Self {
        Self {
            status: RawStatus::InvalidArgument,
            message: message.to_string(),
            rank: None,
        }
    }
}

impl From<Error> for CError {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::InvalidArgument => RawStatus::InvalidArgument,
            ErrorKind::NotSupported => RawStatus::NotSupported,
            ErrorKind::Mismatch => RawStatus::Mismatch,
            ErrorKind::Timeout => RawStatus::Timeout,
            ErrorKind::PeerFailed => RawStatus::PeerFailed,
            ErrorKind::Aborted => RawStatus::Aborted,
            ErrorKind::Nccl => RawStatus::Nccl,
            ErrorKind::Cuda => RawStatus::Cuda,
            ErrorKind::Io => RawStatus::Io,
            _ => RawStatus::Internal,
        };
        Self {
            status,
            message: error.to_string(),
            rank: error.rank(),
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn quadrille_error_message() -> *const c_char {
    let message = LATEST.try_with(|latest| latest.borrow().0.as_ptr());
    message.unwrap_or(c"".as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn quadrille_error_rank() -> i32 {
    let rank = LATEST.try_with(|latest| latest.borrow().1);
    rank.ok().flatten().map_or(-1, |rank| rank.0 as i32)
}

#[unsafe(no_mangle)]
extern "C" fn quadrille_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
