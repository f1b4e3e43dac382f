//! A rank's calls of other collectives.

use std::sync::Arc;

use super::{Comm, PostedRequest, RankBuilder, Stop};
use crate::{Choice, Collective, CollectiveOp, Extent, Rejection, ScheduledCall, Slice};

/// What a rank passes to another collective.
///
/// A buffer that holds a part for every member is cut into as many chunks. They may differ in length.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Arguments {
    /// The collective.
    pub collective: Collective,
    /// Ignored on ranks that have no input in this collective.
    pub input: Option<Slice>,
    /// Ignored on ranks that have no output in this collective.
    pub output: Option<Slice>,
    /// A rank of the group.
    pub root: i64,
    /// Without one, the catalog selects.
    pub algorithm: Option<Arc<Choice>>,
    /// Divides the result by the size of the group. A schedule that does so anywhere is checked as
    /// an average: every contribution must end with the weight 1/ranks.
    pub average: bool,
}

impl Arguments {
    /// Root 0, and any algorithm.
    pub fn new(collective: Collective, input: Option<Slice>, output: Option<Slice>) -> Self {
        Self {
            collective,
            input,
            output,
            root: 0,
            algorithm: None,
            average: false,
        }
    }
}

impl RankBuilder<'_> {
    /// Posts a collective on `comm`. Wait for the request at once to make it a blocking call.
    #[track_caller]
    pub fn icall(&mut self, comm: Comm, arguments: Arguments) -> Result<PostedRequest, Stop> {
        let (collective, average) = (arguments.collective.even(), arguments.average);
        let (group, member) = self.enter(comm)?;
        let can_average = matches!(
            collective,
            Collective::Allreduce | Collective::Reduce | Collective::ReduceScatter
        );
        if collective == Collective::Custom || (average && !can_average) {
            let what = if average { "average in " } else { "call " };
            return Err(self.invalid(format!("it is not possible to {what}`{collective}`")));
        }
        let root = if collective.has_root() {
            arguments.root
        } else {
            0
        };
        let size = group.size();
        if !(0..i64::from(size)).contains(&root) {
            return Err(self.reject(Rejection::Root { root, size }));
        }
        let (input, output) = collective.extents(i64::from(member) == root);
        let input = self.call_buffer(collective, "input", arguments.input, input, size)?;
        let output = self.call_buffer(collective, "output", arguments.output, output, size)?;
        self.post_collective(CollectiveOp::Call(ScheduledCall {
            group,
            collective,
            root: root as u32,
            input,
            output,
            algorithm: arguments.algorithm,
            average,
        }))
    }

    /// The arguments of an in-place call on `data`, the larger of the collective's two buffers.
    #[track_caller]
    #[doc(hidden)]
    pub fn in_place_arguments(
        &mut self,
        comm: Comm,
        collective: Collective,
        data: Slice,
    ) -> Result<Arguments, Stop> {
        let (member, size) = (self.rank_in(comm)?.into(), self.size_of(comm)?.into());
        let (input, output) = match collective.extents(true) {
            (Extent::One, Extent::All) => (self.chunk(data, size, member)?, data),
            (Extent::All, Extent::One) => (data, self.chunk(data, size, member)?),
            _ => (data, data),
        };
        Ok(Arguments::new(collective, Some(input), Some(output)))
    }

    #[track_caller]
    fn call_buffer(
        &mut self,
        collective: Collective,
        buffer: &'static str,
        slice: Option<Slice>,
        extent: Extent,
        size: u32,
    ) -> Result<Slice, Stop> {
        let slice = match (extent, slice) {
            (Extent::Absent, _) => return Ok(Slice::EMPTY),
            (_, None) => return Err(self.reject(Rejection::MissingBuffer { collective, buffer })),
            (_, Some(slice)) => slice,
        };
        // With room for the worst denominator, every member's part exists.
        let denominator = |at: crate::Position| u128::from(at.fraction.denominator());
        let finest =
            num_integer::lcm(denominator(slice.start), denominator(slice.end)) * u128::from(size);
        if extent == Extent::All && (finest > u32::MAX.into()) {
            return Err(self.too_fine());
        }
        self.intern(slice)?;
        Ok(slice.canonical())
    }
}
