//! Sends and receives, and their requests.

use std::fmt;

use allocative::Allocative;
use anyhow::{bail, ensure};
use quadrille_schedule::{Comm, PostedRequest, RankBuilder, Side, Slice, Stop};
use starlark::any::ProvidesStaticType;
use starlark::environment::MethodsBuilder;
use starlark::eval::Evaluator;
use starlark::values::list::AllocList;
use starlark::values::{NoSerialize, StarlarkValue, Value, starlark_value};
use starlark::{starlark_module, starlark_simple_value};

use super::GroupValue;
use super::current::record;
use super::slice::{SliceValue, slice, slices};
use crate::convert::integer;
use CallMode::{Blocking, NonBlocking};

#[derive(Debug, ProvidesStaticType, NoSerialize, Allocative)]
#[allocative(skip)]
pub(super) struct RequestValue(pub PostedRequest);
starlark_simple_value!(RequestValue);

#[starlark_value(type = "request")]
impl<'v> StarlarkValue<'v> for RequestValue {}

impl fmt::Display for RequestValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<request>")
    }
}

/// Whether a call waits for what it posts, or returns the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CallMode {
    Blocking,
    NonBlocking,
}

#[starlark_module]
pub(super) fn message_methods(builder: &mut MethodsBuilder) {
    fn send<'v>(
        this: &GroupValue,
        data: Option<Value<'v>>,
        to: Option<Value<'v>>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Value<'v>> {
        MessageCall::Send.post(this.comm, data, to, Blocking, eval)
    }

    fn isend<'v>(
        this: &GroupValue,
        data: Option<Value<'v>>,
        to: Option<Value<'v>>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Value<'v>> {
        MessageCall::Send.post(this.comm, data, to, NonBlocking, eval)
    }

    fn recv<'v>(
        this: &GroupValue,
        into: Option<Value<'v>>,
        source: Option<Value<'v>>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Value<'v>> {
        MessageCall::Recv.post(this.comm, into, source, Blocking, eval)
    }

    fn irecv<'v>(
        this: &GroupValue,
        into: Option<Value<'v>>,
        source: Option<Value<'v>>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Value<'v>> {
        MessageCall::Recv.post(this.comm, into, source, NonBlocking, eval)
    }

    fn reduce_from<'v>(
        this: &GroupValue,
        into: Value<'v>,
        source: Value<'v>,
        local: Option<Value<'v>>,
        incoming: Option<&str>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Value<'v>> {
        let reduce = MessageCall::Reduce(local, side(incoming)?);
        reduce.post(this.comm, Some(into), Some(source), Blocking, eval)
    }

    fn ireduce_from<'v>(
        this: &GroupValue,
        into: Value<'v>,
        source: Value<'v>,
        local: Option<Value<'v>>,
        incoming: Option<&str>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Value<'v>> {
        let reduce = MessageCall::Reduce(local, side(incoming)?);
        reduce.post(this.comm, Some(into), Some(source), NonBlocking, eval)
    }
}

#[derive(Clone, Copy)]
enum MessageCall<'v> {
    Send,
    Recv,
    /// The local operand, if it is not the destination, and the side of the incoming one.
    Reduce(Option<Value<'v>>, Side),
}

impl<'v> MessageCall<'v> {
    /// Posts a token if there is no `data`, a message for a slice, and one for each slice in a list.
    #[inline]
    fn post(
        self,
        comm: Comm,
        data: Option<Value<'v>>,
        peer: Option<Value<'v>>,
        mode: CallMode,
        eval: &Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Value<'v>> {
        let Some(peer) = peer else {
            bail!(
                "the peer is missing; a message without data is `send(to = peer)` or `recv(source = peer)`"
            );
        };
        let peer = match peer.unpack_i32() {
            Some(peer) => peer.into(),
            None if SliceValue::from_value(peer).is_some() => {
                bail!("the slice comes first and the peer second")
            }
            None => integer(peer, "the peer")?,
        };
        let data = match data.map(|data| (data, SliceValue::from_value(data))) {
            None => &Slice::EMPTY,
            Some((_, Some(data))) => &data.0,
            Some((list, None)) => return self.post_each(comm, list, peer, mode, eval),
        };
        let local = self.local().map_or(Ok(data), slice)?;
        mode.finish(eval, |rank| self.post_one(rank, comm, data, local, peer))
    }

    fn post_each(
        self,
        comm: Comm,
        list: Value<'v>,
        peer: i64,
        mode: CallMode,
        eval: &Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Value<'v>> {
        let (data, local) = (slices(list)?, slices(self.local().unwrap_or(list))?);
        ensure!(
            data.len() == local.len(),
            "`local` has {} slices for {} messages",
            local.len(),
            data.len()
        );
        let requests: Vec<_> = record(eval, |rank| {
            let post = |(data, local)| self.post_one(rank, comm, data, local, peer);
            data.iter().zip(&local).map(post).collect()
        })?;
        if mode == Blocking {
            return record(eval, |rank| rank.wait(requests)).map(|()| Value::new_none());
        }
        let requests = requests.into_iter().map(RequestValue);
        Ok(eval.heap().alloc(AllocList(requests)))
    }

    #[inline]
    fn post_one(
        self,
        rank: &mut RankBuilder<'_>,
        comm: Comm,
        data: &Slice,
        local: &Slice,
        peer: i64,
    ) -> Result<PostedRequest, Stop> {
        match self {
            Self::Send => rank.isend(comm, *data, peer),
            Self::Recv => rank.irecv(comm, *data, peer),
            Self::Reduce(_, incoming) => rank.ireduce_from(comm, *data, *local, peer, incoming),
        }
    }

    fn local(self) -> Option<Value<'v>> {
        match self {
            Self::Reduce(local, _) => local,
            _ => None,
        }
    }
}

impl CallMode {
    /// Posts a request, and gives what the call returns.
    #[inline]
    pub fn finish<'v>(
        self,
        eval: &Evaluator<'v, '_, '_>,
        post: impl FnOnce(&mut RankBuilder<'_>) -> Result<PostedRequest, Stop>,
    ) -> anyhow::Result<Value<'v>> {
        match self {
            Self::Blocking => record(eval, |rank| {
                post(rank).and_then(|request| rank.wait([request]))
            })
            .map(|()| Value::new_none()),
            Self::NonBlocking => Ok(eval.heap().alloc(RequestValue(record(eval, post)?))),
        }
    }
}

fn side(name: Option<&str>) -> anyhow::Result<Side> {
    match name.unwrap_or("left") {
        "left" => Ok(Side::Left),
        "right" => Ok(Side::Right),
        name => bail!("`incoming` is \"left\" or \"right\", not \"{name}\""),
    }
}
