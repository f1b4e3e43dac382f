//! The catalog of algorithms: the embedded ones and the user's files.

use std::sync::Arc;

use quadrille_schedule::{BuildError, Case, Catalog, Choice, Draft, Reads, Selected};

use crate::algorithm::Algorithm;
use crate::loader::Loader;
use crate::names::{self, Address};
use crate::{Description, select};

/// Finds algorithms by library name or path, and evaluates them. Cheap to clone.
///
/// A file is read when it is first asked for, and only once: make a new library to see a change.
#[derive(Clone, Default)]
pub struct Library {
    loader: Arc<Loader>,
    /// An algorithm's name, and the place in its list of a precondition to ignore.
    waived: Option<(String, usize)>,
}

impl Library {
    /// A library that has read nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// The names of the embedded algorithms, sorted.
    pub fn names() -> Vec<String> {
        names::embedded_algorithms()
    }

    /// The text of an embedded algorithm.
    pub fn source(name: &str) -> Result<&'static str, BuildError> {
        names::find_embedded(name).map(|(_, text)| text)
    }

    /// What the algorithm with this library name or path says about itself.
    pub fn describe(&self, name: &str) -> Result<Description, BuildError> {
        Ok(self.algorithm(name)?.description().clone())
    }

    /// Loads `text` as if it were the file at `path`, which from then on names it.
    pub fn define(&self, path: &str, text: &str) -> Result<Description, BuildError> {
        let script = self.loader.define(path, text)?;
        Ok(Algorithm::new(script)?.description().clone())
    }

    /// This library, except that the algorithm `name` lacks entry `index` of its
    /// [`requires`](Description::requires). It shows whether that precondition is needed.
    pub fn waiving(&self, name: &str, index: usize) -> Result<Self, BuildError> {
        let waived = Some((self.describe(name)?.name, index));
        Ok(Self {
            loader: self.loader.clone(),
            waived,
        })
    }

    fn algorithm(&self, name: &str) -> Result<Algorithm, BuildError> {
        let script = match self.loader.defined(name) {
            Some(script) => script,
            None => self.loader.load(&Address::of_algorithm(name)?)?,
        };
        let algorithm = Algorithm::new(script)?;
        names::check_form(name, algorithm.description())?;
        Ok(algorithm)
    }
}

impl Catalog for Library {
    fn draft(&self, choice: &Choice, case: &Case) -> Result<Draft, BuildError> {
        let algorithm = self.algorithm(&choice.name)?;
        let waived = self
            .waived
            .as_ref()
            .filter(|(name, _)| *name == algorithm.description().name);
        algorithm.draft(choice, case, waived.map(|&(_, index)| index))
    }

    fn precondition_reads(&self, choice: &Choice, case: &Case) -> Result<Reads, BuildError> {
        self.algorithm(&choice.name)?
            .precondition_reads(choice, case)
    }

    fn select(&self, case: &Case, commutative: bool) -> Result<Vec<Selected>, BuildError> {
        Ok(select::select(case, commutative))
    }

    fn selection_reads_layout(&self, _case: &Case) -> bool {
        false
    }
}
