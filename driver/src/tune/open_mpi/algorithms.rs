//! Open MPI's algorithms that the library has too, with the ids that versions 4.1 to 6 share.

use std::fmt;

use quadrille_schedule::Collective::{self, *};

use self::Assumption::*;

/// What MPI does not ask of a program, but some of Open MPI's algorithms do. Its rules cannot test these.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Assumption {
    /// Every operator is commutative, as MPI's own are
    Commutative,
    /// All ranks of a broadcast give the same datatype and count
    SameDatatype,
}

impl fmt::Display for Assumption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Commutative => "commutative",
            SameDatatype => "same-datatype",
        })
    }
}

/// One of Open MPI's collectives.
pub struct MpiCollective {
    pub id: u32,
    pub name: &'static str,
    pub collective: Collective,
    /// Whether Open MPI's message size is ours, the larger buffer's, on every rank. For a scan it
    /// leaves the count out, and for gather and scatter it reads arguments that MPI lets ranks leave out.
    pub is_sized: bool,
    pub algorithms: &'static [MpiAlgorithm],
}

pub struct MpiAlgorithm {
    pub id: u32,
    pub name: &'static str,
    /// The same in the library.
    pub ours: &'static str,
    pub fan_out: u32,
    /// Without it, the result is wrong or the call fails.
    pub needs: Option<Assumption>,
}

const fn same(id: u32, name: &'static str, ours: &'static str) -> MpiAlgorithm {
    MpiAlgorithm {
        id,
        name,
        ours,
        fan_out: 0,
        needs: None,
    }
}

impl MpiAlgorithm {
    const fn needing(self, assumption: Assumption) -> Self {
        Self {
            needs: Some(assumption),
            ..self
        }
    }
}

#[rustfmt::skip]
pub static SECTIONS: [MpiCollective; 12] = [
    MpiCollective { id: 0, name: "allgather", collective: Allgather, is_sized: true, algorithms: &[
        // Version 6 takes the fan-out for a radix, without testing it.
        MpiAlgorithm { fan_out: 2, ..same(2, "bruck", "bruck") },
        same(3, "recursive_doubling", "recursive_doubling"),
        same(4, "ring", "ring"),
        same(5, "neighbor", "neighbor_exchange"),
    ] },
    MpiCollective { id: 2, name: "allreduce", collective: Allreduce, is_sized: true, algorithms: &[
        same(3, "recursive_doubling", "recursive_doubling"),
        same(4, "ring", "ring").needing(Commutative),
        same(5, "segmented_ring", "segmented_ring(segments=4)").needing(Commutative),
        same(6, "rabenseifner", "rabenseifner"),
    ] },
    MpiCollective { id: 3, name: "alltoall", collective: Alltoall, is_sized: true, algorithms: &[
        same(1, "linear", "linear"),
        same(2, "pairwise", "pairwise"),
        same(3, "modified_bruck", "bruck"),
    ] },
    MpiCollective { id: 6, name: "barrier", collective: Barrier, is_sized: false, algorithms: &[
        same(1, "linear", "linear"),
        same(2, "double_ring", "double_ring"),
        same(3, "recursive_doubling", "recursive_exchange"),
        same(4, "bruck", "dissemination"),
        same(6, "tree", "tree"),
    ] },
    MpiCollective { id: 7, name: "bcast", collective: Broadcast, is_sized: true, algorithms: &[
        same(1, "basic_linear", "linear"),
        same(3, "pipeline", "chain(segments=4)").needing(SameDatatype),
        same(3, "pipeline", "chain(segments=32)").needing(SameDatatype),
        same(4, "split_binary_tree", "split_binary_tree").needing(SameDatatype),
        same(5, "binary_tree", "binary_tree(segments=1)"),
        same(5, "binary_tree", "binary_tree(segments=8)").needing(SameDatatype),
        same(6, "binomial", "binomial"),
        same(7, "knomial", "knomial"),
        same(8, "scatter_allgather", "scatter_recursive_doubling").needing(SameDatatype),
        same(9, "scatter_allgather_ring", "scatter_ring").needing(SameDatatype),
    ] },
    MpiCollective { id: 8, name: "exscan", collective: Exscan, is_sized: false, algorithms: &[
        same(1, "linear", "linear"),
        same(2, "recursive_doubling", "recursive_doubling"),
    ] },
    MpiCollective { id: 9, name: "gather", collective: Gather, is_sized: false, algorithms: &[
        same(1, "basic_linear", "linear"),
        same(2, "binomial", "binomial"),
        same(3, "linear_sync", "linear_sync"),
    ] },
    MpiCollective { id: 11, name: "reduce", collective: Reduce, is_sized: true, algorithms: &[
        same(3, "pipeline", "chain(segments=4)").needing(Commutative),
        same(3, "pipeline", "chain(segments=32)").needing(Commutative),
        same(5, "binomial", "binomial").needing(Commutative),
        same(6, "in-order_binary", "in_order_binary(segments=1)"),
        same(6, "in-order_binary", "in_order_binary(segments=8)"),
        same(7, "rabenseifner", "rabenseifner"),
    ] },
    MpiCollective { id: 12, name: "reduce_scatter", collective: ReduceScatter, is_sized: true, algorithms: &[
        same(2, "recursive_halving", "recursive_halving").needing(Commutative),
        same(3, "ring", "ring").needing(Commutative),
        same(4, "butterfly", "butterfly"),
    ] },
    MpiCollective { id: 13, name: "reduce_scatter_block", collective: ReduceScatter, is_sized: true, algorithms: &[
        same(3, "recursive_halving", "recursive_halving"),
        same(4, "butterfly", "butterfly"),
    ] },
    MpiCollective { id: 14, name: "scan", collective: Scan, is_sized: false, algorithms: &[
        same(1, "linear", "linear"),
        same(2, "recursive_doubling", "recursive_doubling"),
    ] },
    MpiCollective { id: 15, name: "scatter", collective: Scatter, is_sized: false, algorithms: &[
        same(2, "binomial", "binomial"),
        same(3, "linear_nb", "linear"),
    ] },
];
