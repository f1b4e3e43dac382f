//! Finds the parameters that explain the measurements, and leaves alone those that they cannot show.
//!
//! The model takes maxima of several limits, so its error has kinks and plateaus, and real tables
//! have outliers. Hence a direct search, from several starts, for the least absolute error.

use std::f64::consts::LN_2;
use std::iter::zip;

use itertools::Itertools;
use quadrille_topo::MachineSpec;

use super::median;
use super::parameters::{PARAMETERS, Unit};

const COUNT: usize = PARAMETERS.len();
/// The logarithm of each parameter over its default.
type LogRatios = [f64; COUNT];

/// Errors below this are noise, and count by their squares.
const NOISE: f64 = 0.03;
/// A parameter is determined if the errors respond to it, and to no earlier one, at least this
/// much. Noise then moves it by about a tenth.
const RESPONSE_MIN: f64 = 0.25;
/// One that is not stays free only if the mean error would otherwise grow by this much.
const GAIN_MIN: f64 = 0.01;
/// Large sizes that are slower by this much have a limit that the defaults do not know.
const UNEXPLAINED: f64 = 0.1;
const STRAY_MAX: f64 = 12.0 * LN_2;
/// The price of each logarithm by which a link beats its data sheet.
const ABOVE_PEAK: f64 = 4.0;
/// More than the guess in any imported topology is wrong by.
const SHARE_MAX: f64 = 8.0;

/// The logarithm of predicted over measured time, and its weight, for each measurement.
pub(super) type Errors<'a> = &'a dyn Fn(&mut MachineSpec) -> Vec<(f64, f64)>;

struct FitSearch<'a> {
    errors: Errors<'a>,
    machine: MachineSpec,
    defaults: LogRatios,
    /// Scales every parameter's stiffness.
    stiffness: f64,
}

/// The value of each parameter that the measurements determine.
pub(super) fn search(
    machine: &MachineSpec,
    has_one_node: bool,
    errors: Errors,
) -> [Option<f64>; COUNT] {
    let mut search = FitSearch {
        errors,
        machine: machine.clone(),
        defaults: PARAMETERS.map(|parameter| *(parameter.field)(&mut machine.clone())),
        stiffness: 1.0,
    };
    let mut free = Vec::new();
    for (index, parameter) in PARAMETERS.iter().enumerate() {
        let can_show = search.defaults[index] > 0.0
            && (has_one_node || !parameter.needs_one_node())
            && (!parameter.must_be_the_limit(has_one_node) || search.may_be_the_limit(index));
        free.extend(can_show.then_some(index));
    }
    let mut best = search.best(&free, [0.0; COUNT]);
    for index in free.clone().into_iter().rev() {
        if search.is_determined(index, &free, best) {
            continue;
        }
        let others = free.iter().copied().filter(|&it| it != index).collect_vec();
        let mut without = best;
        without[index] = 0.0;
        if without != best {
            without = search.best(&others, without);
        }
        if search.mean_error(without) < search.mean_error(best) + GAIN_MIN {
            (free, best) = (others, without);
        }
    }
    // The defaults have said which parameters move. They should not also hold them back.
    search.stiffness = 0.2;
    let best = search.descend(&free, best);
    std::array::from_fn(|index| free.contains(&index).then(|| search.value(best, index)))
}

impl FitSearch<'_> {
    fn value(&self, point: LogRatios, index: usize) -> f64 {
        let value = self.defaults[index] * point[index].clamp(-STRAY_MAX, STRAY_MAX).exp();
        match PARAMETERS[index].unit {
            Unit::Share => value.min(SHARE_MAX.max(self.defaults[index])),
            _ => value,
        }
    }

    fn errors(&mut self, point: LogRatios) -> Vec<(f64, f64)> {
        for (index, parameter) in PARAMETERS.iter().enumerate() {
            *(parameter.field)(&mut self.machine) = self.value(point, index);
        }
        (self.errors)(&mut self.machine)
    }

    fn total_error_and_weight(&mut self, point: LogRatios) -> (f64, f64) {
        let add = |(total, weights): (f64, f64), (error, weight): (f64, f64)| {
            (total + weight * error.hypot(NOISE), weights + weight)
        };
        self.errors(point).into_iter().fold((0.0, 0.0), add)
    }

    fn mean_error(&mut self, point: LogRatios) -> f64 {
        let (total, weight) = self.total_error_and_weight(point);
        total / weight
    }

    fn cost(&mut self, point: LogRatios) -> f64 {
        let mut doubt = 0.0;
        for (index, parameter) in PARAMETERS.iter().enumerate() {
            doubt += parameter.stiffness * point[index].powi(2) * self.stiffness;
            if parameter.is_efficiency() {
                doubt += ABOVE_PEAK * self.value(point, index).ln().max(0.0);
            }
        }
        self.total_error_and_weight(point).0 + doubt
    }

    /// The best descent from `start`, and from where each parameter alone explains the most.
    fn best(&mut self, free: &[usize], start: LogRatios) -> LogRatios {
        let mut starts = vec![start];
        for &index in free {
            let change = |step| f64::from(step) * STRAY_MAX / 24.0;
            let alone = (-24..=24).map(|step| moved([0.0; COUNT], index, change(step)));
            let point = self.cheapest(alone);
            starts.extend((!starts.contains(&point)).then_some(point));
        }
        let ends = Vec::from_iter(starts.into_iter().map(|it| self.descend(free, it)));
        self.cheapest(ends)
    }

    fn cheapest(&mut self, points: impl IntoIterator<Item = LogRatios>) -> LogRatios {
        let costed = points.into_iter().map(|point| (self.cost(point), point));
        let cheapest = costed.min_by(|a, b| a.0.total_cmp(&b.0));
        cheapest.map_or([0.0; COUNT], |(_, point)| point)
    }

    /// Hooke and Jeeves: try each parameter, then carry on in the direction that this took.
    fn descend(&mut self, free: &[usize], start: LogRatios) -> LogRatios {
        let mut best = (self.cost(start), start);
        for step in (0..10).map(|halvings| 0.4 / f64::from(1 << halvings)) {
            let mut next = self.explore(free, best.1, step);
            while next.0 < best.0 - 1e-5 {
                let onward = std::array::from_fn(|at| 2.0 * next.1[at] - best.1[at]);
                best = next;
                next = self.explore(free, onward, step);
                if next.0 >= best.0 - 1e-5 {
                    next = self.explore(free, best.1, step);
                }
            }
        }
        best.1
    }

    fn explore(&mut self, free: &[usize], start: LogRatios, step: f64) -> (f64, LogRatios) {
        let mut best = (self.cost(start), start);
        for (&index, change) in free.iter().cartesian_product([step, -step]) {
            let point = moved(best.1, index, change);
            let cost = self.cost(point);
            if cost < best.0 {
                best = (cost, point);
            }
        }
        best
    }

    /// Whether the largest sizes can be blamed on a parameter: at the defaults it accounts for
    /// most of their time, or it is the network's and they are slower than all else explains.
    fn may_be_the_limit(&mut self, index: usize) -> bool {
        let start = [0.0; COUNT];
        let rows = zip(self.errors(start), self.response(index, start));
        let heaviest = rows.max_set_by(|((_, a), _), ((_, b), _)| a.total_cmp(b));
        let error = median(heaviest.iter().map(|&((error, _), _)| error));
        heaviest.iter().any(|&(_, slope)| slope.abs() > 0.5)
            || PARAMETERS[index].is_network_efficiency() && error < Some(-UNEXPLAINED)
    }

    /// Whether the errors respond to a parameter in a way that no earlier free ones imitate.
    fn is_determined(&mut self, index: usize, free: &[usize], point: LogRatios) -> bool {
        let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
        let mut basis: Vec<Vec<f64>> = Vec::new();
        let mut is_new = false;
        for &earlier in free.iter().filter(|&&it| it <= index) {
            let mut response = self.response(earlier, point);
            for axis in &basis {
                let along = dot(&response, axis) / dot(axis, axis);
                (response.iter_mut().zip(axis)).for_each(|(it, axis)| *it -= along * axis);
            }
            is_new = dot(&response, &response).sqrt() >= RESPONSE_MIN;
            basis.extend(is_new.then_some(response));
        }
        is_new
    }

    fn response(&mut self, index: usize, point: LogRatios) -> Vec<f64> {
        const STEP: f64 = 1e-3;
        let [below, above] = [-STEP, STEP].map(|change| self.errors(moved(point, index, change)));
        let slope = |(below, above): (&(f64, f64), (f64, f64))| (above.0 - below.0) / (2.0 * STEP);
        below.iter().zip(above).map(slope).collect()
    }
}

fn moved(mut point: LogRatios, index: usize, change: f64) -> LogRatios {
    point[index] += change;
    point
}
