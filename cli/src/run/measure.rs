//! Times and validates one row of the table, on one rank.

use std::time::Instant;

use anyhow::Result;
use quadrille_exec::{Buffers, Call, Communicator};
use quadrille_schedule::{Collective, Placement};

use super::Args;
use super::args::Average;
use super::memory::Operands;
use super::reference::Problem;
use super::subject::Trial;

pub const PLACEMENTS: [Placement; 2] = [Placement::OutOfPlace, Placement::InPlace];

/// One placement's result, over all ranks.
#[derive(Clone, Copy)]
pub struct Measurement {
    /// `None` if no call was timed.
    pub seconds: Option<f64>,
    /// `None` if no call was validated.
    pub wrong: Option<u64>,
}

/// Out of place and in place, where the trial has them. `salt` counts the sets of data so far:
/// each validated call has its own, so that nothing left from an earlier call can pass.
pub fn measure(
    comm: &mut Communicator,
    trial: &Trial,
    args: &Args,
    salt: &mut u64,
) -> Result<[Option<Measurement>; 2]> {
    let mut results = [None; 2];
    let mut fresh = || {
        *salt += 1;
        Problem {
            salt: *salt,
            ..trial.problem.clone()
        }
    };
    for ((result, call), placement) in results.iter_mut().zip(&trial.calls).zip(PLACEMENTS) {
        let Some(call) = call else { continue };
        let mut operands = Operands::new(&fresh(), comm.rank(), placement, comm.device())?;
        let seconds = time(comm, call, &mut operands, args)?;
        let mut wrong = 0;
        for earlier in 0..args.check {
            if earlier > 0 || args.iters > 0 {
                operands.change_data(&fresh(), comm.rank());
            }
            operands.load()?;
            comm.run(call, operands.buffers())?;
            wrong += operands.count_wrong()?;
        }
        let (times, wrongs): (Vec<f64>, Vec<u64>) =
            comm.share(&(seconds, wrong))?.into_iter().unzip();
        let promised = trial.problem.collective != Collective::Custom;
        *result = Some(Measurement {
            seconds: (args.iters > 0).then(|| combine(&times, args.average)),
            wrong: Some(wrongs.iter().sum())
                .filter(|&wrong| args.check > 0 && (promised || wrong > 0)),
        });
    }
    Ok(results)
}

fn time(comm: &mut Communicator, call: &Call, operands: &mut Operands, args: &Args) -> Result<f64> {
    if args.iters == 0 {
        return Ok(0.0);
    }
    operands.load()?;
    comm.repeat(call, operands.buffers(), args.warmup_iters)?;
    // The first barrier may have to be planned, which ranks do at their own pace.
    let barrier = Call::of(Collective::Barrier, 0);
    comm.repeat(&barrier, Buffers::none(), 2)?;
    let (calls, began) = (args.iters.saturating_mul(args.agg_iters), Instant::now());
    if args.blocking == 0 {
        comm.repeat(call, operands.buffers(), calls)?;
    } else {
        for _ in 0..calls {
            comm.run(call, operands.buffers())?;
            comm.run(&barrier, Buffers::none())?;
        }
    }
    Ok(began.elapsed().as_secs_f64() / f64::from(calls))
}

fn combine(times: &[f64], average: Average) -> f64 {
    let all = times.iter().copied();
    match average {
        Average::Rank0 => times[0],
        Average::Mean => all.sum::<f64>() / times.len() as f64,
        Average::Min => all.fold(f64::INFINITY, f64::min),
        Average::Max => all.fold(0.0, f64::max),
    }
}
