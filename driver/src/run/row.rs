//! One placement's result at one size, over all ranks.

use quadrille_schedule::{Collective, Placement, Rank};
use serde::{Deserialize, Serialize};

use super::reference::Problem;

pub(super) const PLACEMENTS: [Placement; 2] = [Placement::OutOfPlace, Placement::InPlace];

/// Out of place and in place, where the schedule has them.
pub type RunRows = [Option<RunRow>; 2];

#[derive(Serialize, Deserialize)]
pub struct RunRow {
    pub algorithm: String,
    pub bytes: u64,
    pub count: u64,
    pub r#type: String,
    pub op: Option<String>,
    #[serde(skip)]
    pub root: Option<Rank>,
    pub in_place: bool,
    /// `None` if no call was timed.
    pub time_us: Option<f64>,
    pub algbw: Option<f64>,
    pub busbw: Option<f64>,
    /// `None` if no call was validated.
    pub wrong: Option<u64>,
}

impl RunRow {
    pub(super) fn new(
        name: &str,
        problem: &Problem,
        placement: Placement,
        seconds: Option<f64>,
        wrong: Option<u64>,
    ) -> Self {
        let (collective, (bytes, count)) = (problem.collective, size(problem));
        let algbw = seconds.map(|seconds| bytes as f64 / seconds / 1e9);
        Self {
            algorithm: name.to_owned(),
            bytes,
            count,
            r#type: problem.data_type.to_string(),
            op: collective.reduces().then(|| problem.op.name().to_owned()),
            root: collective.has_root().then_some(problem.root),
            in_place: placement == Placement::InPlace,
            time_us: seconds.map(|seconds| seconds * 1e6),
            algbw,
            busbw: algbw.map(|algbw| algbw * collective.bus_factor(problem.ranks)),
            wrong,
        }
    }
}

/// The bytes of the larger buffer, and the elements in a part; means, where those differ.
fn size(problem: &Problem) -> (u64, u64) {
    let (collective, ranks) = (problem.collective, u64::from(problem.ranks));
    let lists = match collective {
        Collective::Alltoallv => ranks,
        _ => 1,
    };
    let parts = collective.parts(problem.ranks);
    let counts = (0..lists * parts).filter_map(|index| problem.counts.get(index));
    let total: u64 = counts.sum();
    let bytes = total * problem.data_type.bytes() as u64;
    (bytes / lists, total / lists / parts)
}
