load("lib/nodes.star", "in_node_order", "place_in_node", "two_levels")

def han(comm, input, output):
    """Gather inside each node, then along the root's rail, and put the blocks in rank order."""
    node, rail = two_levels(comm)
    leader = place_in_node(comm, comm.root)
    of_node = comm.scratch(blocks = comm.ranks_on(comm.node)) if node.rank == leader else None
    node.gather(input, of_node, root = leader)
    if node.rank == leader:
        staged, moves = in_node_order(comm, output) if comm.rank == comm.root else (None, [])
        rail.gather(of_node, staged, root = comm.node_of(comm.root))
        for source, place in moves:
            copy(source, place)

algorithm(han, implements = "gather", requires = [balanced], steps = "log(p, 2)", bytes = "(p - 1) / p * n")
