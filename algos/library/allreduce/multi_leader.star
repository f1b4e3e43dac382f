load("lib/blocks.star", "reduce_in_order")
load("lib/nodes.star", "two_levels")

def multi_leader(comm, input, output, leaders):
    """MPICH's multi-leader form: several leaders a node each sum one part of the vector and take it across the network."""
    node, rail = two_levels(comm)
    me, leaders = node.rank, min(leaders, node.size)
    own, part = input.chunks(leaders), output.chunks(leaders)
    other_leaders = [leader for leader in range(leaders) if leader != me]
    followers = [rank for rank in range(node.size) if rank != me and me < leaders]
    terms = [comm.scratch(like = own[me]) for _ in followers]
    wait([node.isend(own[leader], leader) for leader in other_leaders], [node.irecv(term, rank) for term, rank in zip(terms, followers)])
    if me < leaders:
        reduce_in_order(comm, [own[me]] + terms, into = part[me])
        rail.allreduce(part[me])
    wait([node.isend(part[me], rank) for rank in followers], [node.irecv(part[leader], leader) for leader in other_leaders])

algorithm(
    multi_leader,
    implements = "allreduce",
    requires = [commutative, balanced],
    params = {"leaders": [4, 2]},
    steps = "2 + 2 * log(m, 2)",
    bytes = "(q + leaders - 2 + 2 * (m - 1) / m) / leaders * n",
)
