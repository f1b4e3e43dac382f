//! A schedule, made ready to be timed at many sizes.

use quadrille_check::{Verdict, check_progress};
use quadrille_schedule::{Location, Rank, Schedule, lower};
use quadrille_topo::Topology;

use crate::engine::{Detail, Engine};
use crate::expansion::Expansion;
use crate::template::Template;
use crate::wiring::Wiring;
use crate::{Error, Mode, Options, Origin, Size, Timing};

/// Times one schedule on one topology. Several threads may ask it about sizes at once.
pub struct Timer<'a> {
    pub(crate) topology: &'a Topology,
    pub(crate) options: Options,
    pub(crate) wiring: Wiring,
    expansion: Expansion,
}

impl<'a> Timer<'a> {
    /// Refuses a schedule that hangs, but does not check what it computes.
    pub fn new(
        schedule: &Schedule,
        topology: &'a Topology,
        options: Options,
    ) -> Result<Self, Error> {
        options.validate()?;
        let (name, ranks) = (&schedule.spec().name, schedule.case().ranks());
        if ranks != topology.ranks() {
            return Err(Error::Unfit(format!(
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
            return Err(Error::Faulty(report));
        }
        let expansion = expansion?;
        Ok(Self {
            topology,
            options,
            wiring: Wiring::new(topology, &expansion.connections, options)?,
            expansion,
        })
    }

    /// How long a call takes.
    pub fn seconds(&self, size: &Size) -> Result<f64, Error> {
        self.simulate(size, Detail::Time, |engine| engine.seconds())
    }

    /// How long a call takes, and why.
    pub fn time(&self, size: &Size) -> Result<Timing, Error> {
        self.simulate(size, Detail::Path, |engine| engine.timing())
    }

    /// As [`time`](Self::time), with the events of the ranks to `keep`: their work, and their messages both ways.
    pub fn record(&self, size: &Size, keep: &dyn Fn(Rank) -> bool) -> Result<Timing, Error> {
        self.simulate(size, Detail::Events(keep), |engine| engine.timing())
    }

    /// Where something in one of this timer's results was written.
    pub fn location(&self, origin: Origin) -> Option<Location> {
        let template = self.expansion.template(origin.template)?;
        template.schedule.location(template.first_use(origin.span)?)
    }

    fn simulate<T>(
        &self,
        size: &Size,
        detail: Detail<'_>,
        read: impl FnOnce(&Engine<'_>) -> T,
    ) -> Result<T, Error> {
        let (parts, slots) = self.expansion.bind(size, self.options)?;
        let mut engine = Engine::new(self, &parts, slots, detail);
        engine.run()?;
        Ok(read(&engine))
    }
}

fn expand(schedule: &Schedule, mode: Mode) -> Result<Expansion, Error> {
    let running = match mode {
        Mode::Fused => schedule.clone(),
        Mode::Executor => lower(schedule).map_err(|error| Error::Stuck(error.to_string()))?,
    };
    let mut templates = Vec::new();
    Template::compile(&running, &mut templates);
    Expansion::new(templates)
}
