//! An algorithm that the library has found, and the calls that it is for.

use anyhow::{Result, ensure};
use quadrille_algos::{Description, Library};
use quadrille_check::Runtime;
use quadrille_schedule::{
    BuildError, Case, Choice, Collective, Counts, Layout, Lengths, Placement, Rank, Schedule,
    instantiate,
};

/// An algorithm in the language, or a stored schedule.
pub struct Script {
    pub library: Library,
    pub choice: Choice,
    pub description: Description,
    /// The form that the name asks for, if it does: `allgatherv/ring` means only the `v` form.
    pub form: Option<Collective>,
    /// The one call that a stored schedule is for.
    pub stored: Option<Case>,
}

impl Script {
    /// The `wanted` form of its collective, or else the usual one.
    pub fn collective(&self, wanted: Option<Collective>) -> Result<Collective> {
        let implements = self.description.implements;
        let form = wanted.or(self.form).unwrap_or(implements.even());
        ensure!(
            [implements, implements.even()].contains(&form),
            "`{}` is not for {form}",
            self.choice.name
        );
        Ok(form)
    }

    /// `case`, with what its counts must be multiples of, where reading real counts hides that.
    pub fn with_granule(&self, mut case: Case) -> Case {
        let is_divisible = self.description.requires.iter().any(|it| it == "divisible");
        if is_divisible && matches!(case.lengths, Lengths::Equal { .. }) {
            let granule = case.ranks();
            case.lengths = Lengths::Equal { granule };
        }
        case
    }

    pub fn stored_layout(&self) -> Option<Layout> {
        self.stored.as_ref().map(|case| case.layout.clone())
    }

    pub fn stored_root(&self) -> Option<Rank> {
        self.stored.as_ref().map(|case| case.root)
    }

    pub fn stored_counts(&self) -> Option<Counts> {
        match &self.stored.as_ref()?.lengths {
            Lengths::Exact(counts) => Some(counts.clone()),
            _ => None,
        }
    }

    /// Whose rules on the order of calls across groups it is held to, unless the user says otherwise.
    pub fn runtime(&self) -> Runtime {
        runtime(&self.description)
    }

    /// Its schedule in each placement, or in the `only` one. A placement that its preconditions rule
    /// out is left out, unless all are.
    pub fn schedules(
        &self,
        case: &Case,
        only: Option<Placement>,
    ) -> Result<Vec<Schedule>, BuildError> {
        let (mut schedules, mut unmet) = (Vec::new(), None);
        for placement in placements(case.collective, only) {
            let case = Case {
                placement,
                ..case.clone()
            };
            match instantiate(&self.library, &self.choice, &case) {
                Err(error @ BuildError::Precondition(_)) => unmet = unmet.or(Some(error)),
                built => schedules.push(built?),
            }
        }
        match unmet {
            Some(error) if schedules.is_empty() => Err(error),
            _ => Ok(schedules),
        }
    }
}

pub fn runtime(description: &Description) -> Runtime {
    match (description.rules.as_deref(), description.implements) {
        (Some("nccl"), _) | (None, Collective::Custom) => Runtime::Nccl,
        _ => Runtime::Mpi,
    }
}

/// Those that `collective` has, out of place first.
pub fn placements(
    collective: Collective,
    only: Option<Placement>,
) -> impl Iterator<Item = Placement> {
    let in_place = collective.has_in_place_form().then_some(Placement::InPlace);
    let all = [Placement::OutOfPlace].into_iter().chain(in_place);
    all.filter(move |&placement| only.is_none_or(|only| only == placement))
}
