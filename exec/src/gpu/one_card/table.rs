//! Where the ranks of one communicator meet.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::script::Script;
use super::weave::weave;
use crate::Error;
use crate::control::{Group, Watch};
use crate::gpu::device::{Bound, Device, outwait};
use crate::gpu::graph::{GRAPHS_MAX, Graph};
use crate::gpu::kernels::KernelCache;
use crate::gpu::stream::{Event, OwnStream, Stream};
use crate::sync::{Registry, lock};

pub struct Table {
    pub device: Arc<Device>,
    pub kernels: KernelCache,
    /// Every graph runs here, between the callers' streams' earlier and later work.
    stream: OwnStream,
    baton: Event,
    state: Mutex<State>,
}

/// The ranks of one call, and their scripts.
type Cast = Vec<(usize, Arc<Script>)>;

#[derive(Default)]
struct State {
    /// For each rank, the call that it is waiting to see launched.
    seats: Vec<Option<(Arc<Script>, Stream)>>,
    /// By the serial numbers of the scripts, whose memory and kernels it keeps alive.
    graphs: HashMap<Vec<u64>, (Graph, Cast)>,
    /// Reused by each call: ranks that talk to each other, a mark on each, and their serials.
    party: Vec<usize>,
    marks: Vec<bool>,
    serials: Vec<u64>,
}

impl Table {
    pub fn of(group: &Group) -> Result<Arc<Self>, Error> {
        static ALL: Registry<u64, Table> = Registry::new();
        ALL.get_or(group.id(), || {
            let gpu = Device::open(group.options().device.unwrap_or(0))?.bind()?;
            Ok(Self {
                device: gpu.device.clone(),
                kernels: KernelCache::default(),
                stream: OwnStream::new(&gpu)?,
                baton: Event::new(&gpu)?,
                state: Mutex::new(State {
                    seats: vec![None; group.size()],
                    ..State::default()
                }),
            })
        })
    }

    /// Returns when the call has been launched, by this rank or another, and `stream` waits for it.
    pub fn play(
        &self,
        gpu: &Bound,
        rank: usize,
        script: Arc<Script>,
        stream: Stream,
        watch: &mut Watch,
    ) -> Result<(), Error> {
        let mut state = lock(&self.state);
        state.seats[rank] = Some((script, stream));
        let mut outcome = if state.gather_party(rank) {
            self.launch(gpu, &mut state)
        } else {
            Ok(())
        };
        while outcome.is_ok() && state.seats[rank].is_some() {
            drop(state);
            outcome = watch.pause(None);
            state = lock(&self.state);
        }
        state.seats[rank] = None;
        outcome
    }

    pub fn is_idle(&self, gpu: &Bound) -> Result<bool, Error> {
        self.stream.get().is_idle(gpu)
    }

    fn launch(&self, gpu: &Bound, state: &mut State) -> Result<(), Error> {
        let State {
            seats,
            graphs,
            party,
            serials,
            ..
        } = state;
        let seated = || {
            party
                .iter()
                .filter_map(|&rank| Some((rank, seats[rank].as_ref()?)))
        };
        let own = self.stream.get();
        serials.clear();
        serials.extend(seated().map(|(_, (script, _))| script.serial));
        if !graphs.contains_key(serials) {
            if graphs.len() == GRAPHS_MAX {
                own.synchronize(gpu)?;
                graphs.clear();
            }
            let cast: Cast = seated()
                .map(|(rank, (script, _))| (rank, script.clone()))
                .collect();
            graphs.insert(serials.clone(), (weave(gpu, &cast)?, cast));
        }
        for (_, &(_, stream)) in seated() {
            self.baton.record(gpu, stream)?;
            own.wait_for(gpu, &self.baton)?;
        }
        graphs[serials].0.launch(gpu, own)?;
        self.baton.record(gpu, own)?;
        seated().try_for_each(|(_, (_, stream))| stream.wait_for(gpu, &self.baton))?;
        party.iter().for_each(|&rank| seats[rank] = None);
        Ok(())
    }
}

impl State {
    /// Collects the ranks that `rank` talks to, directly or not, and says whether all are here. A
    /// peer whose script does not talk back is still in an earlier call with others.
    fn gather_party(&mut self, rank: usize) -> bool {
        let Self {
            seats,
            party,
            marks,
            ..
        } = self;
        party.clear();
        marks.clear();
        marks.resize(seats.len(), false);
        party.push(rank);
        marks[rank] = true;
        let peers = |rank: usize| {
            seats[rank]
                .as_ref()
                .map_or(&[][..], |(script, _)| &script.peers)
        };
        let mut visited = 0;
        while let Some(&member) = party.get(visited) {
            for &peer in peers(member) {
                if peers(peer).binary_search(&member).is_err() {
                    return false;
                }
                party.extend((!std::mem::replace(&mut marks[peer], true)).then_some(peer));
            }
            visited += 1;
        }
        party.sort_unstable();
        true
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        outwait(|| self.is_idle(&self.device.bind()?));
    }
}
