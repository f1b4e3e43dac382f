//! The arguments that name an algorithm and its case, which several commands share.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use quadrille_algos::{Library, is_schedule_file};
use quadrille_schedule::limits::XML_BYTES_MAX;
use quadrille_schedule::{Case, Choice, Collective, Layout, Param, Placement, Rank, msccl};

pub use crate::script::Script;

use crate::text_file::read_text;
use crate::topo::{JobArgs, MachineArgs, TOPO_HELP, TopoArgs};

#[derive(Clone, Debug, clap::Args)]
pub struct TargetArgs {
    /// A library name such as allreduce/ring, COLLECTIVE/auto, a .star file, an MSCCL .xml file or a stored schedule; `check` also takes .toml rules
    #[arg(value_name = "ALGO")]
    pub algorithm: String,
    /// The number of ranks
    #[arg(long, value_name = "N")]
    pub ranks: Option<u64>,
    /// Each rank's node, such as 0,1,1,0
    #[arg(long, value_name = "NODES", conflicts_with = "ranks_per_node")]
    pub layout: Option<String>,
    /// Fill nodes with this many consecutive ranks
    #[arg(long, value_name = "N")]
    pub ranks_per_node: Option<u64>,
    #[arg(long, value_name = "NAME|FILE", conflicts_with = "layout", help = format!("Take the layout and its levels from a topology. {TOPO_HELP}"))]
    pub topo: Option<String>,
    #[command(flatten)]
    pub machine: MachineArgs,
    /// Each rank's unit at a further level, such as socket=0,0,1,1
    #[arg(long = "level", value_name = "NAME=UNITS", value_parser = assignment)]
    pub levels: Vec<(String, String)>,
    /// The root of a collective that has one
    #[arg(long, short = 'r', value_name = "RANK")]
    pub root: Option<u32>,
    /// Set a parameter of the algorithm, such as radix=4
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = assignment)]
    pub params: Vec<(String, String)>,
    /// Only calls whose input and output share memory
    #[arg(long, conflicts_with = "out_of_place")]
    pub in_place: bool,
    /// Only calls whose input and output are separate
    #[arg(long)]
    pub out_of_place: bool,
    /// Selection rules for `auto` and for sub-collectives [default: $QUADRILLE_RULES]
    #[arg(long, value_name = "FILE")]
    pub rules: Option<String>,
    /// Show why each call gets its algorithm
    #[arg(long)]
    pub explain: bool,
}

/// What `ALGO` names.
pub enum Target {
    Script(Box<Script>),
    Msccl(msccl::File),
}

pub fn assignment(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').context("expected NAME=VALUE")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}

/// The items of a list such as `0,1,1,0`, `0, 1, 1, 0` or `[0 1 1 0]`.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', ' ', '[', ']'])
        .filter(|item| !item.is_empty())
}

pub fn has_extension(path: &str, extension: &str) -> bool {
    Path::new(path)
        .extension()
        .is_some_and(|actual| actual.eq_ignore_ascii_case(extension))
}

/// Whether `path` is the kind of file that has this extension. A stored schedule may have any.
pub fn is_file_of(path: &str, extension: &str) -> bool {
    has_extension(path, extension) && !is_schedule_file(Path::new(path))
}

/// A library that selects by the `rules` file, or else by the environment's.
pub fn library(rules: Option<&str>) -> Result<Library> {
    Ok(match rules {
        Some(path) => Library::new().with_rules(path)?,
        None => Library::from_env()?,
    })
}

impl TargetArgs {
    pub fn load(&self) -> Result<Target> {
        if self.is_file_of("xml") {
            return self.load_msccl().map(Target::Msccl);
        }
        ensure!(
            !self.is_file_of("toml"),
            "{0} holds selection rules, not an algorithm: use `COLLECTIVE/auto --rules {0}`",
            self.algorithm
        );
        Ok(Target::Script(Box::new(self.script(self.library()?)?)))
    }

    /// The files that it names, but for those that an algorithm loads or calls.
    pub fn files(&self) -> Vec<String> {
        let topo = self.topo_args();
        let machine = topo.iter().flat_map(TopoArgs::files);
        machine
            .chain([&self.algorithm[..]])
            .chain(self.rules.as_deref())
            .map(str::to_owned)
            .collect()
    }

    pub fn is_file_of(&self, extension: &str) -> bool {
        is_file_of(&self.algorithm, extension)
    }

    pub fn script(&self, library: Library) -> Result<Script> {
        let description = library.describe(&self.algorithm)?;
        let params = self
            .params
            .iter()
            .map(|(name, value)| (name.clone(), Param::from(value.as_str())))
            .collect();
        let prefix = self
            .algorithm
            .split_once('/')
            .filter(|_| !has_extension(&self.algorithm, "star"));
        let form = prefix
            .and_then(|(collective, _)| collective.parse().ok())
            .filter(|form: &Collective| form.is_uneven());
        let choice = Choice {
            name: description.name.clone(),
            params,
        };
        let stored = library.schedule_file(&self.algorithm);
        let stored = stored.map(|file| file.case().clone());
        stored.iter().try_for_each(|case| self.check_fit(case))?;
        Ok(Script {
            library,
            choice,
            description,
            form: stored.as_ref().map(|case| case.collective).or(form),
            stored,
        })
    }

    /// Refuses arguments that contradict the call of a stored schedule.
    fn check_fit(&self, stored: &Case) -> Result<()> {
        let (path, ranks, root) = (&self.algorithm, stored.ranks(), stored.root);
        let listed = self
            .layout
            .as_deref()
            .map(|nodes| items(nodes).count() as u64);
        if let Some(other) = self.ranks.or(listed).filter(|&it| it != u64::from(ranks)) {
            bail!("{path} is for {ranks} ranks, not {other}");
        }
        match self
            .root()
            .filter(|&it| it != root && stored.collective.has_root())
        {
            Some(other) => bail!("{path} is for root {root}, not {other}"),
            None => Ok(()),
        }
    }

    pub fn library(&self) -> Result<Library> {
        library(self.rules.as_deref())
    }

    fn load_msccl(&self) -> Result<msccl::File> {
        let path = &self.algorithm;
        let mut file = msccl::File::parse(path, &read_text(path, XML_BYTES_MAX)?)?;
        ensure!(self.params.is_empty(), "{path} has no parameters to set");
        // A topology that is given no size takes the file's.
        let mut sized = self.clone();
        if self.topo.is_some() && self.machine.nodes.is_none() {
            sized.ranks.get_or_insert(file.ranks().into());
        }
        if let Some(layout) = sized
            .layout()?
            .filter(|layout| layout.ranks() != file.ranks())
        {
            bail!(
                "{path} is for {} ranks, not {}",
                file.ranks(),
                layout.ranks()
            );
        }
        if let Some(placement) = self.placement() {
            ensure!(
                file.placements().contains(&placement),
                "{path} is not for calls {placement}"
            );
            file.keep_placement(placement);
        }
        Ok(file)
    }

    /// Whether the arguments give a number of ranks in any way.
    pub fn has_layout(&self) -> bool {
        self.ranks.is_some() || self.layout.is_some() || self.topo.is_some()
    }

    /// The topology that the arguments name, if any.
    pub fn topo_args(&self) -> Option<TopoArgs> {
        let narrow = |count: u64| u32::try_from(count).unwrap_or(u32::MAX);
        let (ranks, per_node) = (self.ranks.map(narrow), self.ranks_per_node.map(narrow));
        Some(TopoArgs {
            topo: self.topo.clone()?,
            job: JobArgs::new(ranks, per_node, self.machine.clone()),
        })
    }

    /// The layout, if the arguments give a number of ranks in any way.
    pub fn layout(&self) -> Result<Option<Layout>> {
        let mut layout = match (self.topo_args(), &self.layout, self.ranks) {
            (Some(topo), ..) => topo.build()?.layout().clone(),
            (_, Some(nodes), _) => Layout::from_nodes(items(nodes))?,
            (.., Some(ranks)) => Layout::blocks(ranks, self.ranks_per_node.unwrap_or(u64::MAX))?,
            _ if self.ranks_per_node.is_some() => bail!("--ranks-per-node needs --ranks or --topo"),
            _ if self.levels.is_empty() => return Ok(None),
            _ => bail!("--level needs --ranks, --layout or --topo"),
        };
        if let Some(ranks) = self
            .ranks
            .filter(|&ranks| ranks != u64::from(layout.ranks()))
        {
            bail!(
                "--layout lists {} ranks, but --ranks is {ranks}",
                layout.ranks()
            );
        }
        for (name, units) in &self.levels {
            layout = layout.with_level(name, items(units))?;
        }
        Ok(Some(layout))
    }

    pub fn root(&self) -> Option<Rank> {
        self.root.map(Rank)
    }

    /// The only placement wanted, if there is one.
    pub fn placement(&self) -> Option<Placement> {
        self.in_place
            .then_some(Placement::InPlace)
            .or(self.out_of_place.then_some(Placement::OutOfPlace))
    }
}
