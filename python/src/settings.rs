//! What the environment says about a job: its algorithms, and what carries its host memory.

use std::env;
use std::sync::Arc;
use std::time::Duration;

use pyo3::prelude::*;
use quadrille_algos::Library;
use quadrille_exec::{Backend, Options};
use quadrille_schedule::{Choice, Collective};

use crate::failure::invalid;

pub struct Settings {
    pub options: Options,
    /// The algorithms that replace the rules' choice, by what they implement.
    named: Vec<(Collective, Choice)>,
    /// Whether the user has had a say in the choice, and so is told what runs.
    pub announces: bool,
}

impl Settings {
    pub fn from_env() -> PyResult<Self> {
        let library =
            Library::from_env().map_err(|it| invalid(format!("QUADRILLE_RULES: {it}")))?;
        let named = named(&library, &variable("QUADRILLE_ALGORITHM"))
            .map_err(|error| invalid(format!("QUADRILLE_ALGORITHM: {error}")))?;
        let mut options = Options::new(Arc::new(library));
        // A script that waits for its stream cannot take the error, so this is how long it hangs.
        options.unseen_error_timeout = match variable("QUADRILLE_UNSEEN_ERROR_SECONDS").as_str() {
            "" => Duration::from_secs(2),
            text => {
                let wrong = format!("QUADRILLE_UNSEEN_ERROR_SECONDS is a number, not `{text}`");
                let seconds = text.parse().map_err(|_| invalid(&wrong))?;
                Duration::try_from_secs_f64(seconds).map_err(|_| invalid(&wrong))?
            }
        };
        options.backend = match variable("QUADRILLE_BACKEND").to_lowercase().as_str() {
            "" | "shm" => Backend::Shm,
            "tcp" => Backend::Tcp,
            other => {
                return Err(invalid(format!(
                    "QUADRILLE_BACKEND is `shm` or `tcp`, not `{other}`"
                )));
            }
        };
        Ok(Self {
            options,
            announces: !named.is_empty() || !variable("QUADRILLE_RULES").is_empty(),
            named,
        })
    }

    /// An algorithm of the `v` form serves the even form too.
    pub fn algorithm(&self, collective: Collective) -> Option<&Choice> {
        let of = |form| self.named.iter().find(|named| named.0 == form);
        let named = of(collective).or_else(|| of(collective.uneven()));
        named.map(|(_, choice)| choice)
    }
}

fn variable(name: &str) -> String {
    let value = env::var_os(name).unwrap_or_default();
    value.to_string_lossy().trim().to_owned()
}

fn named(library: &Library, list: &str) -> Result<Vec<(Collective, Choice)>, String> {
    let mut named = Vec::<(Collective, Choice)>::new();
    for entry in entries(list) {
        let choice: Choice = entry.parse()?;
        let name = &choice.name;
        if name.to_lowercase().ends_with(".toml") {
            return Err(format!("{name} holds rules, which go in QUADRILLE_RULES"));
        }
        let collective = (library.describe(name).map_err(|it| it.to_string())?).implements;
        if collective == Collective::Custom {
            return Err(format!("{name} is a program, and implements no collective"));
        }
        if let Some((_, other)) = named.iter().find(|other| other.0 == collective) {
            return Err(format!("{other} and {name} both implement {collective}"));
        }
        named.push((collective, choice));
    }
    Ok(named)
}

/// Commas divide the entries, except between an algorithm's parameters.
fn entries(list: &str) -> impl Iterator<Item = &str> {
    let mut is_in_parameters = false;
    let divides = move |character| {
        is_in_parameters = character == '(' || is_in_parameters && character != ')';
        character == ',' && !is_in_parameters
    };
    list.split(divides)
        .map(str::trim)
        .filter(|it| !it.is_empty())
}
