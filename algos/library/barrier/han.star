load("lib/nodes.star", "two_levels")

def han(comm):
    """A barrier inside each node, one among the leaders, and another inside each node."""
    node, rail = two_levels(comm)
    node.barrier()
    if node.rank == 0:
        rail.barrier()
    node.barrier()

algorithm(han, implements = "barrier", steps = "log(m, 2) + 2 * log(q, 2)", bytes = "0")
