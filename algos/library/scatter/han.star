load("lib/nodes.star", "in_node_order", "place_in_node", "two_levels")

def han(comm, input, output):
    """Put the blocks in node order, scatter along the root's rail, then inside each node."""
    node, rail = two_levels(comm)
    leader, of_node = place_in_node(comm, comm.root), None
    if comm.rank == comm.root:
        input, moves = in_node_order(comm, input)
        for place, source in moves:
            copy(source, place)
    if node.rank == leader:
        of_node = comm.scratch(blocks = comm.ranks_on(comm.node))
        rail.scatter(input, of_node, root = comm.node_of(comm.root))
    node.scatter(of_node, output, root = leader)

algorithm(han, implements = "scatter", requires = [balanced], steps = "log(p, 2)", bytes = "(p - 1) / p * n")
