//! The `cuda` back end: the ranks are threads that share one GPU, and each call is one graph.
//!
//! Every rank leaves a script of its part at the table. When all that talk to each other have done
//! so, the last of them launches their graph. A message is a kernel that reads the sender's memory.

mod script;
mod table;
mod weave;

use std::collections::HashMap;
use std::sync::Arc;

use self::script::Script;
use self::table::Table;
use super::device::{Bound, outwait};
use super::graph::GRAPHS_MAX;
use super::memory::Scratch;
use super::queue::Queue;
use super::stream::Stream;
use crate::control::{Group, Watch};
use crate::transport::{Program, Transport, Work};
use crate::{Error, engine};

pub(crate) fn open(group: &Group, watch: &mut Watch) -> Result<Box<dyn Transport>, Error> {
    let seats = group.allgather(
        &(std::process::id(), group.options().device.unwrap_or(0)),
        watch,
    )?;
    if seats.iter().any(|seat| *seat != seats[0]) {
        return Err(unsupported!(
            "the `cuda` back end needs all its ranks in one process and on one GPU"
        ));
    }
    OneCard::seat(group)
}

struct OneCard {
    rank: usize,
    table: Arc<Table>,
    scratch: Scratch,
    /// By the work's identity and its two addresses.
    scripts: HashMap<(u64, usize, usize), Arc<Script>>,
    queue: Queue,
}

impl OneCard {
    fn seat(group: &Group) -> Result<Box<dyn Transport>, Error> {
        let (rank, table) = (group.rank().index(), Table::of(group)?);
        let (scratch, scripts, queue) = Default::default();
        Ok(Box::new(Self {
            rank,
            table,
            scratch,
            scripts,
            queue,
        }))
    }

    fn script(&mut self, gpu: &Bound, work: &Work) -> Result<Arc<Script>, Error> {
        let Program::Plan(plan) = work.program else {
            return Err(unsupported!(
                "NCCL's own collectives need the `nccl` back end"
            ));
        };
        work.check_buffers(gpu, [plan.input_len, plan.output_len])?;
        let key = (work.id, work.input, work.output);
        if let Some(script) = self.scripts.get(&key) {
            return Ok(script.clone());
        }
        let bytes = engine::scratch_bytes(plan, work);
        let scratch = self
            .scratch
            .holding(bytes)
            .map_or_else(|| self.scratch.grow(gpu, bytes), Ok)?;
        let kernels = self
            .table
            .kernels
            .get(gpu, work.data_type, work.op, || Ok(()))?;
        if self.scripts.len() == GRAPHS_MAX {
            self.scripts.clear();
        }
        let script = Arc::new(Script::new(plan, work, scratch, kernels)?);
        self.scripts.insert(key, script.clone());
        Ok(script)
    }
}

impl Transport for OneCard {
    fn execute(&mut self, work: &Work, watch: &mut Watch) -> Result<(), Error> {
        let gpu = &self.table.device.bind()?;
        let stream = Stream::of_caller(gpu, work.stream)?;
        let script = self.script(gpu, work)?;
        self.queue.begin(gpu, stream)?;
        self.table.play(gpu, self.rank, script, stream, watch)?;
        self.queue.end_call(gpu, stream, work)
    }

    fn unfinished(&mut self) -> Result<usize, Error> {
        self.queue.unfinished(&self.table.device.bind()?)
    }

    fn split(
        &mut self,
        child: Option<(i32, &Group)>,
        _watch: &mut Watch,
    ) -> Result<Option<Box<dyn Transport>>, Error> {
        child.map(|(_, group)| Self::seat(group)).transpose()
    }

    /// A graph that has been launched waits for no rank, so it only has to be outlasted.
    fn abort(&mut self) {
        outwait(|| self.table.is_idle(&self.table.device.bind()?));
        self.queue = Queue::default();
    }

    fn device(&self) -> Option<usize> {
        Some(self.table.device.ordinal)
    }
}
