//! `quadrille_call`.

use std::ffi::c_void;
use std::sync::Arc;

use quadrille_exec::{Buffers, Call, Communicator, DataType, ReduceOp};
use quadrille_schedule::{Buffer, Case, Choice, Collective, Counts, Rank};

use crate::memory::{self, Needs};
use crate::options::natural;
use crate::pointers::{CText, check_reserved, required};
use crate::status::CError;

#[repr(C)]
pub struct RawCall {
    kind: i32,
    data_type: i32,
    op: i32,
    root: i32,
    to: i32,
    from: i32,
    input: *const c_void,
    output: *mut c_void,
    count: u64,
    counts: *const u64,
    recv_counts: *const u64,
    algorithm: CText,
    stream: *mut c_void,
    reserved: [u64; 4],
}

#[derive(Clone, Copy, PartialEq)]
enum RawKind {
    Collective(Collective),
    Exchange { sends: bool, receives: bool },
}

impl RawCall {
    pub fn read(&self, comm: &Communicator) -> Result<(Call, Buffers<'static>), CError> {
        check_reserved(&self.reserved)?;
        let kind = known(kind(self.kind), self.kind, "kind")?;
        let (call, needs) = match kind {
            RawKind::Collective(collective) => self.collective(collective, comm)?,
            RawKind::Exchange { sends, receives } => self.exchange(sends, receives)?,
        };
        let data_type = match kind {
            RawKind::Collective(Collective::Barrier) => DataType::U8,
            _ => known(data_type(self.data_type), self.data_type, "type")?,
        };
        let stream = comm.device().map(|_| self.stream as usize);
        if stream.is_none() && !self.stream.is_null() {
            return Err(CError::invalid(
                "`stream` is set, but this back end takes host memory",
            ));
        }
        let addresses = [self.input as usize, self.output as usize];
        // SAFETY: the header asks for buffers of these lengths, until the call ends.
        let buffers = unsafe { memory::buffers(data_type, addresses, &needs, stream) }?;
        Ok((call, buffers))
    }

    fn collective(&self, even: Collective, comm: &Communicator) -> Result<(Call, Needs), CError> {
        let (collective, counts) = self.counts(even, comm)?;
        let mut case = Case::new(collective, comm.layout().clone());
        if collective.has_root() {
            case.root = Rank(natural(self.root, "root")?);
        }
        let needs = needs(&case, comm.rank(), &counts)
            .ok_or_else(|| CError::invalid("the counts add up to more than any buffer holds"))?;
        let op = known(op(self.op), self.op, "op")?;
        let call = Call::new(collective, counts).root(case.root).op(op);
        let call = match self.algorithm.get("algorithm")? {
            Some(name) => call.algorithm(name.parse::<Choice>().map_err(CError::invalid)?),
            None => call,
        };
        Ok((call, needs))
    }

    fn counts(
        &self,
        even: Collective,
        comm: &Communicator,
    ) -> Result<(Collective, Counts), CError> {
        let read = |counts: *const u64| {
            // SAFETY: the header asks for null, or for one count for each rank.
            let all = || unsafe { std::slice::from_raw_parts(counts, comm.size()) };
            (!counts.is_null()).then(all).map(Arc::<[u64]>::from)
        };
        let counts = match (even.uneven(), read(self.counts)) {
            (_, None) if self.recv_counts.is_null() => {
                return Ok((even, Counts::Uniform(self.count)));
            }
            (Collective::Alltoallv, sends) => Counts::OwnPairs {
                rank: comm.rank(),
                sends: required(sends, "counts")?,
                receives: required(read(self.recv_counts), "recv_counts")?,
            },
            (uneven, Some(counts)) if uneven != even && self.recv_counts.is_null() => {
                Counts::PerRank(counts)
            }
            _ => return Err(invalid!("{even} takes no such list of counts")),
        };
        Ok((even.uneven(), counts))
    }

    fn exchange(&self, sends: bool, receives: bool) -> Result<(Call, Needs), CError> {
        if !(self.counts.is_null() && self.recv_counts.is_null()) {
            return Err(CError::invalid(
                "a send or receive takes `count`, not a list of counts",
            ));
        }
        let to = natural(self.to, "to").map(Rank);
        let from = natural(self.from, "from").map(Rank);
        let call = match (sends, receives) {
            (true, true) => Call::send_recv(to?, self.count, from?, self.count),
            (true, false) => Call::send(to?, self.count),
            (false, _) => Call::recv(from?, self.count),
        };
        let needs = Needs {
            input: self.count * u64::from(sends),
            output: self.count * u64::from(receives),
            own_start: None,
        };
        Ok((call, needs))
    }
}

fn needs(case: &Case, rank: Rank, counts: &Counts) -> Option<Needs> {
    let count = |index| counts.get(index);
    let input = case.shape(rank, Buffer::INPUT).elements(&count)?;
    let output = case.shape(rank, Buffer::OUTPUT).elements(&count)?;
    let nesting = case
        .nesting(rank)
        .filter(|_| case.collective.has_in_place_form());
    let own_start = nesting.and_then(|(_, own)| {
        (0..own.start().block).try_fold(0_u64, |sum, part| sum.checked_add(count(part.into())?))
    });
    Some(Needs {
        input,
        output,
        own_start,
    })
}

fn known<T>(value: Option<T>, code: i32, field: &str) -> Result<T, CError> {
    value.ok_or_else(|| invalid!("`{field}` is {code}, which is no quadrille_{field}"))
}

fn kind(code: i32) -> Option<RawKind> {
    let exchange = |sends, receives| Some(RawKind::Exchange { sends, receives });
    Some(RawKind::Collective(match code {
        1 => Collective::Allreduce,
        2 => Collective::Reduce,
        3 => Collective::ReduceScatter,
        4 => Collective::Allgather,
        5 => Collective::Alltoall,
        6 => Collective::Broadcast,
        7 => Collective::Gather,
        8 => Collective::Scatter,
        9 => Collective::Scan,
        10 => Collective::Exscan,
        11 => Collective::Barrier,
        12 => return exchange(true, false),
        13 => return exchange(false, true),
        14 => return exchange(true, true),
        _ => return None,
    }))
}

fn data_type(code: i32) -> Option<DataType> {
    use DataType::*;
    let in_order = [I8, U8, I16, U16, I32, U32, I64, U64, F16, Bf16, F32, F64];
    nth(&in_order, code.checked_sub(1)?)
}

fn op(code: i32) -> Option<ReduceOp> {
    use ReduceOp::*;
    nth(&[Sum, Prod, Min, Max, Avg], code)
}

fn nth<T: Copy>(values: &[T], index: i32) -> Option<T> {
    values.get(usize::try_from(index).ok()?).copied()
}
