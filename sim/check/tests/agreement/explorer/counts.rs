//! Which count stands for all.

use itertools::Itertools;
use quadrille_schedule::{Counts, Fraction, Lengths, Schedule};

/// The smallest count at which no two of the schedule's cuts fall on the same element.
pub fn telling_counts(schedule: &Schedule) -> Counts {
    if let Lengths::Exact(counts) = &schedule.case().lengths {
        return counts.clone();
    }
    let mut slices = schedule.slices().to_vec();
    for call in schedule.all_calls() {
        if call.collective.parts(2) > 1 {
            let size = call.group.size();
            slices.extend((0..size).flat_map(|part| {
                [call.input, call.output].map(|whole| whole.chunk(size, part).unwrap())
            }));
        }
    }
    let cuts: Vec<Fraction> = slices
        .iter()
        .flat_map(|slice| [slice.start().fraction, slice.end().fraction])
        .unique()
        .collect();
    let len = (1..)
        .find(|&len| cuts.iter().map(|cut| cut.of(len)).all_unique())
        .unwrap();
    Counts::Uniform(len * u64::from(schedule.case().granule()))
}
