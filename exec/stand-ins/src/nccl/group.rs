//! Groups: the calls that fill one, and the checks made when it is closed.

use std::cell::RefCell;
use std::ffi::c_int;
use std::sync::Arc;

use super::arithmetic::element_bytes;
use super::communicator::FakeComm;
use super::kernel::{self, GroupedCall, NcclOp};
use crate::cuda::device::require_current;
use crate::cuda::memory::DeviceSpan;
use crate::cuda::stream::{self, FakeStream, StreamWork};
use crate::ledger::{self, RawHandle};
use crate::rules::{ApiStatus, broken, enter, fault, lock, require};

/// In the ledger while a group is open, so that one left open is reported.
struct OpenGroup;

#[derive(Default)]
struct GroupedCalls {
    open: Vec<RawHandle>,
    target: Option<(Arc<FakeComm>, Arc<FakeStream>)>,
    calls: Vec<GroupedCall>,
    error: Option<c_int>,
}

thread_local! {
    static GROUP: RefCell<GroupedCalls> = RefCell::default();
}

fn open() -> ApiStatus {
    GROUP.with_borrow_mut(|group| group.open.push(ledger::add(Arc::new(OpenGroup))));
    Ok(())
}

/// Closes one level, whatever `verdict` is. The outermost launches.
fn close(verdict: ApiStatus) -> ApiStatus {
    let level = GROUP.with_borrow_mut(|group| group.open.pop());
    ledger::remove::<OpenGroup>(level.unwrap_or_else(|| broken("no group is open")));
    let group = GROUP.with_borrow_mut(|group| {
        group.error = group.error.or(verdict.err());
        group.open.is_empty().then(|| std::mem::take(group))
    });
    let Some(group) = group else {
        return verdict;
    };
    match (group.error, group.target) {
        (Some(code), _) => Err(code),
        (None, Some((communicator, stream))) => launch(communicator, stream, group.calls),
        (None, None) => verdict,
    }
}

fn launch(
    communicator: Arc<FakeComm>,
    stream: Arc<FakeStream>,
    calls: Vec<GroupedCall>,
) -> ApiStatus {
    check_hazards(&calls);
    let captured = stream.is_capturing();
    for call in &calls {
        let first_use = lock(&communicator.connected).insert(call.connection());
        require!(
            !(first_use && captured),
            "a connection is first used inside a capture"
        );
    }
    let running = communicator.clone();
    let token = captured.then(|| communicator.graph_token.clone());
    let work = StreamWork {
        run: Arc::new(move || kernel::run(&running, &calls, token.is_some())),
        groups: vec![communicator.unfinished.clone()],
    };
    stream.set_promised(true);
    communicator.start(None, move |outcome| {
        stream.set_promised(false);
        if outcome.is_ok() {
            stream.issue(work);
        }
    })
}

fn check_hazards(calls: &[GroupedCall]) {
    for (index, call) in calls.iter().enumerate() {
        require!(
            calls.len() == 1 || call.connection().is_some(),
            "a collective in a group with other calls is not supported"
        );
        let Some(written) = &call.output else {
            continue;
        };
        let others = calls[..index].iter().chain(&calls[index + 1..]);
        let mut touched = others.flat_map(|other| other.input.iter().chain(&other.output));
        require!(
            !touched.any(|span| span.overlaps(written)),
            "a group receives into memory that another of its calls uses"
        );
    }
}

/// The arguments that all communication calls share.
struct CallArguments {
    name: &'static str,
    kind: NcclOp,
    input: u64,
    output: u64,
    count: usize,
    data_type: c_int,
    communicator: RawHandle,
    stream: RawHandle,
}

impl CallArguments {
    /// Outside a group, a call is a group of one.
    fn submit(self) -> c_int {
        let added = open()
            .and_then(|()| fault(self.name))
            .and_then(|()| self.add());
        close(added).err().unwrap_or(0)
    }

    fn add(&self) -> ApiStatus {
        let communicator = FakeComm::ready(self.communicator)?;
        let stream = stream::get(self.stream);
        let (device, rank, size) = (communicator.device, communicator.rank, communicator.size);
        require_current(device, "the communicator");
        let (input_parts, output_parts) = self.kind.parts(rank, size);
        let bytes = self.count * element_bytes(self.data_type);
        let span = |address, len| (len > 0).then(|| DeviceSpan::new(address, len, device));
        let call = GroupedCall {
            kind: self.kind,
            input: span(self.input, bytes * input_parts),
            output: span(self.output, bytes * output_parts),
            count: self.count,
            data_type: self.data_type,
        };
        if let (Some(input), Some(output)) = (&call.input, &call.output) {
            let offset = if input.len == output.len {
                0
            } else {
                rank * bytes
            };
            require!(
                !input.overlaps(output) || input.start().abs_diff(output.start()) == offset,
                "a collective's buffers overlap, but not as they must in place"
            );
        }
        if self.count == 0 && call.connection().is_none() {
            return Ok(());
        }
        GROUP.with_borrow_mut(|group| {
            let target = group
                .target
                .get_or_insert((communicator.clone(), stream.clone()));
            require!(
                Arc::ptr_eq(&target.0, &communicator) && Arc::ptr_eq(&target.1, &stream),
                "a group uses more than one communicator or stream"
            );
            group.calls.push(call);
        });
        Ok(())
    }
}

#[unsafe(no_mangle)]
extern "C" fn ncclGroupStart() -> c_int {
    enter("ncclGroupStart", open)
}

#[unsafe(no_mangle)]
extern "C" fn ncclGroupEnd() -> c_int {
    close(fault("ncclGroupEnd")).err().unwrap_or(0)
}

macro_rules! calls {
    ($($name:ident($($buffer:ident),+; $($extra:ident),*) => $kind:expr, $input:expr, $output:expr;)+) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(
            $($buffer: u64,)+
            count: usize,
            data_type: c_int,
            $($extra: c_int,)*
            communicator: RawHandle,
            stream: RawHandle,
        ) -> c_int {
            let (name, kind, input, output) = (stringify!($name), $kind, $input, $output);
            CallArguments { name, kind, input, output, count, data_type, communicator, stream }.submit()
        }
    )+};
}

calls! {
    ncclSend(from; peer) => NcclOp::Send(peer as usize), from, 0;
    ncclRecv(into; peer) => NcclOp::Recv(peer as usize), 0, into;
    ncclAllReduce(from, into; op) => NcclOp::AllReduce { op }, from, into;
    ncclReduce(from, into; op, root) => NcclOp::Reduce { op, root: root as usize }, from, into;
    ncclReduceScatter(from, into; op) => NcclOp::ReduceScatter { op }, from, into;
    ncclAllGather(from, into;) => NcclOp::AllGather, from, into;
    ncclBroadcast(from, into; root) => NcclOp::Broadcast { root: root as usize }, from, into;
}
