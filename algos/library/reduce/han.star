load("lib/nodes.star", "place_in_node", "two_levels")

def han(comm, input, output):
    """Reduce inside each node, then along the root's rail."""
    node, rail = two_levels(comm)
    leader = place_in_node(comm, comm.root)
    partial = comm.scratch(like = input) if node.rank == leader else None
    node.reduce(input, partial, root = leader)
    if node.rank == leader:
        rail.reduce(partial, output, root = comm.node_of(comm.root))

algorithm(han, implements = "reduce", requires = [commutative, balanced], steps = "log(p, 2)", bytes = "log(p, 2) * n")
