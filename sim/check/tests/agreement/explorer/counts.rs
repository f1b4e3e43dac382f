//! Which count stands for all.

use itertools::Itertools;
use quadrille_schedule::{CollectiveOp, Counts, Extent, Fraction, Lengths, Schedule};

/// The smallest count at which no two of the schedule's cuts fall on the same element.
pub fn telling_counts(schedule: &Schedule) -> Counts {
    if let Lengths::Exact(counts) = &schedule.case().lengths {
        return counts.clone();
    }
    let mut slices = schedule.slices().to_vec();
    for coll in schedule
        .programs()
        .iter()
        .flat_map(|program| program.collective_ops())
    {
        if let CollectiveOp::Call(call) = coll
            && call
                .collective
                .input(true)
                .max(call.collective.output(true))
                == Extent::All
        {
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
