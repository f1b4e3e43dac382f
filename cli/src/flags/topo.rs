//! The arguments that choose a topology and put a job on it.

use anyhow::{Context, Result, bail};
use quadrille_driver::machine::NamedMachine;
use quadrille_schedule::Rank;
use quadrille_topo::{Mapping, Scenario};

use super::values::items;

pub const TOPO_HELP: &str = "A preset such as dgx-h100, a fabric such as fat-tree:oversubscription=4, or a file; `quadrille topo` lists them";

#[derive(Clone, Debug, clap::Args)]
pub struct TopoArgs {
    #[arg(long, value_name = "NAME|FILE", help = TOPO_HELP)]
    pub topo: String,
    #[command(flatten)]
    pub job: JobArgs,
}

#[derive(Clone, Debug, Default, clap::Args)]
pub struct JobArgs {
    /// The number of ranks [default: one on every GPU]
    #[arg(long, value_name = "N")]
    pub ranks: Option<u32>,
    /// Use only this many GPUs of each node
    #[arg(long, value_name = "N")]
    pub ranks_per_node: Option<u32>,
    #[command(flatten)]
    pub machine: MachineArgs,
    /// Make a link, or all of a device's, FACTOR times slower, such as node0/nic3=4 or leaf0:spine=2
    #[arg(long, value_name = "LINK=FACTOR", value_parser = slowed)]
    slow_link: Vec<(String, f64)>,
    /// Cut a link, or all of a device's, such as gpu0:gpu3 or node1/nic0
    #[arg(long, value_name = "LINK")]
    dead_link: Vec<String>,
    /// Make a rank and its links FACTOR times slower, such as 3=2
    #[arg(long, value_name = "RANK=FACTOR", value_parser = slow_rank)]
    slow_rank: Vec<(Rank, f64)>,
}

#[derive(Clone, Debug, Default, clap::Args)]
pub struct MachineArgs {
    /// The topology's number of nodes [default: the fewest that hold the ranks]
    #[arg(long, value_name = "N", requires = "topo")]
    pub nodes: Option<u32>,
    /// Put the topology's nodes on another fabric: fat-tree, rail, torus, dragonfly or switch, perhaps with :KEY=VALUE,...; or Slurm's topology.conf
    #[arg(long, value_name = "NAME|FILE", requires = "topo")]
    pub fabric: Option<String>,
    /// Which rank gets which of the topology's GPUs: block, cyclic, random[:SEED], or a list such as 0,2,1,3
    #[arg(long, value_name = "MAP", value_parser = mapping, requires = "topo")]
    pub map: Option<Mapping>,
}

fn slowed(text: &str) -> Result<(String, f64)> {
    let (name, factor) = (text.rsplit_once('='))
        .context("expected `=FACTOR` at the end, such as =2 for half the speed")?;
    let number = factor.trim().trim_end_matches('x').parse();
    let number = number.with_context(|| format!("`{factor}` is not a number"))?;
    Ok((name.trim().to_owned(), number))
}

fn slow_rank(text: &str) -> Result<(Rank, f64)> {
    let (rank, factor) = slowed(text)?;
    let number = rank
        .parse()
        .with_context(|| format!("`{rank}` is not a rank"))?;
    Ok((Rank(number), factor))
}

fn mapping(text: &str) -> Result<Mapping> {
    let text = text.trim().to_lowercase();
    Ok(match text.split_once(':').unwrap_or((&text, "0")) {
        ("block", "0") => Mapping::Block,
        ("cyclic" | "round-robin", "0") => Mapping::Cyclic,
        ("random", seed) => Mapping::Random(seed.parse().context("the seed is a whole number")?),
        _ => match items(&text).map(str::parse).collect() {
            Ok(gpus) => Mapping::Gpus(gpus),
            Err(_) => bail!("expected block, cyclic, random[:SEED], or each rank's GPU"),
        },
    })
}

impl TopoArgs {
    pub fn machine(&self) -> NamedMachine {
        self.job.on(&self.topo)
    }
}

impl JobArgs {
    pub fn on(&self, topo: &str) -> NamedMachine {
        let mut machine = self.machine.named(topo);
        machine.scenario = Scenario {
            ranks: self.ranks,
            ranks_per_node: self.ranks_per_node,
            slow_links: self.slow_link.clone(),
            dead_links: self.dead_link.clone(),
            slow_ranks: self.slow_rank.clone(),
            ..machine.scenario
        };
        machine
    }
}

impl MachineArgs {
    /// A healthy machine, with a rank on every GPU.
    pub fn named(&self, topo: &str) -> NamedMachine {
        let mut machine = NamedMachine::new(topo, self.nodes);
        machine.fabric.clone_from(&self.fabric);
        machine.scenario.mapping = self.map.clone().unwrap_or_default();
        machine
    }
}
