//! A sweep takes short cuts from one placement to the other. They must not change its verdict.

use quadrille_check::{Sweep, Verdict, check, sweep};
use quadrille_schedule::{
    BuildError, Case, Catalog, Choice, Draft, Placement, Selected, instantiate,
};

use crate::script::Script;
use crate::statistics::{Failure, Statistics, require};

const NAME: &str = "swept";

/// For a script that is right in its own placement.
pub fn compare(
    script: &Script,
    callees: &dyn Catalog,
    statistics: &mut Statistics,
) -> Result<(), Failure> {
    let case = &script.case;
    if !case.collective.has_in_place_form()
        || case.lengths != Case::new(case.collective, case.layout.clone()).lengths
    {
        return Ok(());
    }
    let (catalog, choice) = (WithScript { script, callees }, Choice::named(NAME));
    let passes = |placement| {
        let schedule = instantiate(&catalog, &choice, &case.with_placement(placement));
        check(&schedule.unwrap()).verdict() == Verdict::Ok
    };
    let passes_both = passes(Placement::InPlace) && passes(Placement::OutOfPlace);
    let mut both = Sweep::new(choice.clone(), case.collective);
    (both.collectives, both.layout) = (vec![case.collective], Some(case.layout.clone()));
    both.root = case.collective.has_root().then_some(case.root);
    let report = sweep(&catalog, &both, &|_| {}).unwrap().report;
    require!(
        (report.verdict() == Verdict::Ok) == passes_both,
        "a sweep differs from its cases",
        "{report}"
    );
    statistics.note(if passes_both {
        "sweeps: right in both placements"
    } else {
        "sweeps: wrong in the other placement"
    });
    Ok(())
}

struct WithScript<'a> {
    script: &'a Script,
    callees: &'a dyn Catalog,
}

impl Catalog for WithScript<'_> {
    fn draft(&self, choice: &Choice, case: &Case) -> Result<Draft, BuildError> {
        match choice.name == NAME {
            true => Script {
                case: case.clone(),
                ..self.script.clone()
            }
            .draft(),
            false => self.callees.draft(choice, case),
        }
    }

    fn select(&self, case: &Case, commutative: bool) -> Result<Vec<Selected>, BuildError> {
        self.callees.select(case, commutative)
    }
}
