load("lib/nodes.star", "place_in_node", "two_levels")

def han(comm, data):
    """Broadcast along the root's rail, then inside each node."""
    node, rail = two_levels(comm)
    leader = place_in_node(comm, comm.root)
    if node.rank == leader:
        rail.broadcast(data, root = comm.node_of(comm.root))
    node.broadcast(data, root = leader)

algorithm(han, implements = "broadcast", requires = [balanced], steps = "log(p, 2)", bytes = "log(p, 2) * n")
