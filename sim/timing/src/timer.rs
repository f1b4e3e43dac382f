//! A schedule, made ready to be timed at many sizes.

use quadrille_check::{Verdict, check_progress};
use quadrille_schedule::{Location, Rank, Schedule, Size, lower};
use quadrille_topo::Topology;

use crate::engine::{DetailLevel, Engine};
use crate::error::Result;
use crate::expansion::Expansion;
use crate::flat::FlatSchedule;
use crate::routes::Routes;
use crate::{RunMode, SourceRef, Timing, TimingError, TimingOptions};

/// Times one schedule on one topology. Several threads may ask it about sizes at once.
pub struct Timer<'a> {
    topology: &'a Topology,
    options: TimingOptions,
    routes: Routes,
    expansion: Expansion,
}

impl<'a> Timer<'a> {
    /// Refuses a schedule that hangs, but does not check what it computes.
    pub fn new(
        schedule: &Schedule,
        topology: &'a Topology,
        options: TimingOptions,
    ) -> Result<Self> {
        options.validate()?;
        let (name, ranks) = (&schedule.spec().name, schedule.case().ranks());
        if ranks != topology.ranks() {
            return Err(TimingError::Unfit(format!(
                "`{name}` has {ranks} ranks, but {} are placed on the topology",
                topology.ranks()
            )));
        }
        // Both tasks need the matching, and would each work it out.
        schedule.matching();
        let (report, expansion) = rayon::join(
            || check_progress(schedule),
            || expand(schedule, options.mode),
        );
        if report.verdict() != Verdict::Ok {
            return Err(TimingError::Faulty(report));
        }
        let expansion = expansion?;
        Ok(Self {
            topology,
            options,
            routes: Routes::new(topology, &expansion.connections, options)?,
            expansion,
        })
    }

    /// How long a call takes.
    pub fn seconds(&self, size: &Size) -> Result<f64> {
        self.simulate(size, DetailLevel::Time, |engine| engine.seconds())
    }

    /// How long a call takes, and why.
    pub fn time(&self, size: &Size) -> Result<Timing> {
        self.simulate(size, DetailLevel::Path, |engine| engine.timing())
    }

    /// As [`time`](Self::time), with the events of the ranks to `keep`: their work, and their messages both ways.
    pub fn record(&self, size: &Size, keep: &dyn Fn(Rank) -> bool) -> Result<Timing> {
        self.simulate(size, DetailLevel::Events(keep), |engine| engine.timing())
    }

    /// Where something in one of this timer's results was written.
    pub fn location(&self, origin: SourceRef) -> Option<Location> {
        let flat = self.expansion.flat(origin.flat)?;
        flat.schedule.location(flat.first_use(origin.span)?)
    }

    fn simulate<T>(&self, size: &Size, detail: DetailLevel, read: fn(&Engine) -> T) -> Result<T> {
        let (topology, options) = (self.topology, self.options);
        let (parts, slots) = self.expansion.bind(size, options)?;
        let mut engine = Engine::new(topology, options, &self.routes, &parts, slots, detail);
        engine.run()?;
        Ok(read(&engine))
    }
}

fn expand(schedule: &Schedule, mode: RunMode) -> Result<Expansion> {
    let running = match mode {
        RunMode::Fused => schedule.clone(),
        RunMode::Executor => {
            lower(schedule).map_err(|error| TimingError::Stuck(error.to_string()))?
        }
    };
    let mut flats = Vec::new();
    FlatSchedule::compile(&running, &mut flats);
    Expansion::new(flats)
}
