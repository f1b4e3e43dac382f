//! Which back ends work here, and why not.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use itertools::chain;
use quadrille_algos::Library;
use quadrille_exec::{Backend, Call, Communicator, Launch, Options, Probe, probe};
use quadrille_schedule::{Collective, Layout};
use serde::Serialize;

#[derive(Serialize)]
pub struct Checkup {
    /// The libraries, the devices and the launcher.
    pub found: Vec<Availability>,
    pub backends: Vec<Availability>,
}

#[derive(Serialize)]
pub struct Availability {
    pub name: String,
    pub ok: bool,
    pub detail: String,
}

pub fn examine() -> Checkup {
    let probes = probe();
    let on_host = |backend| try_on_host(backend).map_err(|error| format!("{error:#}"));
    let cuda = needs(&probes, &["driver", "devices", "nvrtc"]);
    let nccl = needs(&probes, &["driver", "devices", "nvrtc", "nccl"]);
    let backends = [Backend::Threads, Backend::Shm, Backend::Tcp].map(|it| (it, on_host(it)));
    let backends = chain(backends, [(Backend::Cuda, cuda), (Backend::Nccl, nccl)]);
    let found = probes.into_iter().map(|it| (it.name, it.found));
    let found = found.chain([("launcher", launcher())]);
    Checkup {
        found: found.map(availability).collect(),
        backends: backends.map(availability).collect(),
    }
}

fn availability((name, result): (impl ToString, Result<String, String>)) -> Availability {
    let (name, ok) = (name.to_string(), result.is_ok());
    let (Ok(detail) | Err(detail)) = result;
    Availability { name, ok, detail }
}

fn try_on_host(backend: Backend) -> Result<String> {
    let mut options = Options::new(Arc::new(Library::new()));
    options.backend = backend;
    options.timeout = Duration::from_secs(10);
    let mut comms = Communicator::threads(&Layout::single_node(2)?, &options)?;
    let call = Call::of(Collective::Allreduce, 1);
    let requests = Vec::from_iter(comms.iter_mut().map(|comm| comm.post(&call, vec![21])));
    for request in requests {
        ensure!(request.wait()? == [42], "an allreduce gave a wrong sum");
    }
    Ok("works: two ranks made an allreduce".into())
}

fn needs(probes: &[Probe], names: &[&str]) -> Result<String, String> {
    let absent = probes
        .iter()
        .filter(|it| names.contains(&it.name) && it.found.is_err());
    match Vec::from_iter(absent.map(|it| it.name))[..] {
        [] => Ok("has all that it needs".into()),
        ref absent => Err(format!("it needs {}", absent.join(", "))),
    }
}

fn launcher() -> Result<String, String> {
    match Launch::from_env().map_err(|error| error.to_string())? {
        Some(launch) => Ok(format!("rank {} of {}", launch.rank, launch.size)),
        None => Ok("none, so `run` starts its own ranks".into()),
    }
}
