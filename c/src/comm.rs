//! `quadrille_comm`.

use std::sync::{Mutex, PoisonError};

use quadrille_exec::{Aborter, Communicator};

use crate::call::RawCall;
use crate::options::RawOptions;
use crate::pointers::{CText, OutPtr, cleared, required};
use crate::status::{CError, RawStatus, guard};

/// What needs no lock stands outside it, since a call may hold the lock until its deadline.
pub struct RawComm {
    inner: Mutex<Communicator>,
    aborter: Aborter,
    rank: i32,
    size: i32,
}

impl RawComm {
    fn new(inner: Communicator) -> Box<Self> {
        Box::new(Self {
            aborter: inner.aborter(),
            rank: inner.rank().0 as i32,
            size: inner.size() as i32,
            inner: Mutex::new(inner),
        })
    }
}

/// Runs `body`, and fails the job if it fails or panics, so that no other rank waits for this one.
pub fn with_communicator(
    comm: Option<&RawComm>,
    body: impl FnOnce(&mut Communicator) -> Result<(), CError>,
) -> RawStatus {
    let status = guard(|| {
        let inner = &required(comm, "comm")?.inner;
        let mut inner = inner.lock().unwrap_or_else(PoisonError::into_inner);
        body(&mut inner).map_err(|mut error| {
            inner.abort(&error.message);
            error.rank = error.rank.or(Some(inner.members()[inner.rank().index()]));
            error
        })
    });
    if let RawStatus::Internal = status {
        quadrille_abort(comm, CText::NULL);
    }
    status
}

#[unsafe(no_mangle)]
extern "C" fn quadrille_join(
    options: Option<&RawOptions>,
    comm: OutPtr<Option<Box<RawComm>>>,
) -> RawStatus {
    guard(|| {
        let comm = cleared(comm, "comm")?;
        let joined = options.unwrap_or(&RawOptions::DEFAULT).join()?;
        *comm = Some(RawComm::new(joined));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn quadrille_run(comm: Option<&RawComm>, call: Option<&RawCall>) -> RawStatus {
    with_communicator(comm, |comm| {
        let (call, buffers) = required(call, "call")?.read(comm)?;
        Ok(comm.run(&call, buffers)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn quadrille_split(
    comm: Option<&RawComm>,
    color: i32,
    key: i32,
    child: OutPtr<Option<Box<RawComm>>>,
) -> RawStatus {
    let child = cleared(child, "child");
    with_communicator(comm, |comm| {
        let child = child?;
        *child = comm.split(color.try_into().ok(), key)?.map(RawComm::new);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn quadrille_shrink(comm: Option<&mut Option<Box<RawComm>>>) -> RawStatus {
    guard(|| {
        let comm = required(comm, "comm")?;
        let failed = required(comm.take(), "*comm")?.inner.into_inner();
        let healthy = failed.unwrap_or_else(PoisonError::into_inner).shrink()?;
        *comm = Some(RawComm::new(healthy));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn quadrille_abort(comm: Option<&RawComm>, reason: CText) -> RawStatus {
    guard(|| {
        let reason = reason.get("reason").ok().flatten().unwrap_or("aborts");
        required(comm, "comm")?.aborter.abort(reason);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn quadrille_destroy(comm: Option<Box<RawComm>>) {
    guard(|| {
        drop(comm);
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn quadrille_rank(comm: Option<&RawComm>) -> i32 {
    comm.map_or(-1, |comm| comm.rank)
}

#[unsafe(no_mangle)]
extern "C" fn quadrille_size(comm: Option<&RawComm>) -> i32 {
    comm.map_or(-1, |comm| comm.size)
}
