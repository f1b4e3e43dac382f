use std::sync::Arc;

use quadrille_check::verify;
use quadrille_exec::{Backend, Buffers, Call, ErrorKind};
use quadrille_schedule::{Case, Collective, Comm, Layout, Spec, build};

use crate::{job, options};

/// A right broadcast of two halves, with the same name and as many operations in either order.
fn halves(order: [i64; 2]) -> Call {
    let case = Case::new(Collective::Broadcast, Layout::single_node(2).unwrap());
    let draft = build(Spec::new("halves"), &case, |rank| {
        let output = rank.output().unwrap();
        let input = rank.input();
        for index in order {
            let request = match input {
                Some(input) => {
                    let half = rank.chunk(input, 2, index)?;
                    rank.isend(Comm::WORLD, half, 1)?
                }
                None => {
                    let half = rank.chunk(output, 2, index)?;
                    rank.irecv(Comm::WORLD, half, 0)?
                }
            };
            rank.wait([request])?;
        }
        input.map_or(Ok(()), |input| rank.copy(input, output))
    });
    let verified = verify(&draft.unwrap().without_calls().unwrap()).unwrap();
    Call::of(Collective::Broadcast, 2).schedule(Arc::new(verified))
}

#[test]
fn schedules_built_in_rust_are_told_apart_by_their_operations() {
    let receive = |order| {
        let results = job(2, &options(Backend::Shm), |mut comm| {
            let call = halves([[0, 1], order][comm.rank().index()]);
            let mut output = [0; 2];
            let result = comm.run(&call, Buffers::new(&[7, 8], &mut output));
            result.map(|()| output).map_err(|error| error.kind())
        });
        results[1]
    };
    assert_eq!(receive([0, 1]), Ok([7, 8]));
    assert_eq!(receive([1, 0]), Err(ErrorKind::Mismatch));
}
