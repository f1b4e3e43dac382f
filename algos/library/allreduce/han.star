load("lib/nodes.star", "two_levels")

def han(comm, input, output):
    """Reduce to each node's leader, allreduce among the leaders, broadcast inside each node."""
    node, rail = two_levels(comm)
    node.reduce(input, output, root = 0)
    if node.rank == 0:
        rail.allreduce(output)
    node.broadcast(output, root = 0)

algorithm(han, implements = "allreduce", requires = [commutative], steps = "2 * log(p, 2)", bytes = "(log(q, 2) + 2 * (m - 1) / m) * n")
