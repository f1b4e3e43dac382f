//! Visits every state of a scenario.

use std::fmt;

use rustc_hash::FxHashMap;

use crate::scenario::{Scenario, Violation};
use crate::world::{State, World};

/// More would take gigabytes.
const STATES_MAX: usize = 12_000_000;

pub struct Counterexample {
    pub violation: Violation,
    /// The moves that lead to it, last first.
    moves: Vec<String>,
}

/// Returns the number of states.
pub fn explore(scenario: &Scenario) -> Result<usize, Counterexample> {
    let (mut world, start) = World::new(scenario);
    let mut is_on_path = FxHashMap::default();
    visit(&mut world, start, &mut is_on_path)?;
    Ok(is_on_path.len())
}

fn visit(
    world: &mut World<'_>,
    state: State,
    is_on_path: &mut FxHashMap<State, bool>,
) -> Result<(), Counterexample> {
    match is_on_path.get(&state) {
        Some(true) => return Err(Violation::Hang.into()),
        Some(false) => return Ok(()),
        None => is_on_path.insert(state, true),
    };
    assert!(is_on_path.len() < STATES_MAX, "too many states to decide");
    for chosen in world.moves(&state)? {
        let next = world.apply(state, chosen).map_err(Counterexample::from);
        if let Err(mut found) = next.and_then(|next| visit(world, next, is_on_path)) {
            found.moves.push(world.describe(chosen));
            return Err(found);
        }
    }
    is_on_path.insert(state, false);
    Ok(())
}

impl From<Violation> for Counterexample {
    fn from(violation: Violation) -> Self {
        let moves = Vec::new();
        Self { violation, moves }
    }
}

impl fmt::Display for Counterexample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}, after", self.violation)?;
        (self.moves.iter().rev()).try_for_each(|chosen| write!(f, "\n  {chosen}"))
    }
}
