//! `quadrille_request`.

use crate::call::RawCall;
use crate::comm::{RawComm, with_communicator};
use crate::pointers::{OutPtr, cleared, required};
use crate::status::{RawStatus, guard};

type RawRequest = quadrille_exec::Request<quadrille_exec::Buffers<'static>>;

#[unsafe(no_mangle)]
extern "C" fn quadrille_post(
    comm: Option<&RawComm>,
    call: Option<&RawCall>,
    request: OutPtr<Option<Box<RawRequest>>>,
) -> RawStatus {
    let request = cleared(request, "request");
    with_communicator(comm, |comm| {
        let request = request?;
        let (call, buffers) = required(call, "call")?.read(comm)?;
        *request = Some(Box::new(comm.post(&call, buffers)));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn quadrille_test(request: Option<&RawRequest>, ended: OutPtr<i32>) -> RawStatus {
    guard(|| {
        let status = required(request, "request")?.test();
        required(ended, "ended")?.write(status.is_some().into());
        Ok(status.unwrap_or(Ok(()))?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn quadrille_wait(request: Option<Box<RawRequest>>) -> RawStatus {
    guard(|| Ok(required(request, "request")?.finish().1?))
}
