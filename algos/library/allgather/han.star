load("lib/nodes.star", "in_node_order", "two_levels")

def han(comm, input, output):
    """Gather to each node's leader, allgather among the leaders, put in rank order, broadcast inside each node."""
    node, rail = two_levels(comm)
    if node.rank == 0:
        staged, moves = in_node_order(comm, output)
        node.gather(input, staged.chunks(rail.size)[rail.rank], root = 0)
        rail.allgather(staged)
        for source, place in moves:
            copy(source, place)
    else:
        node.gather(input, None, root = 0)
    node.broadcast(output, root = 0)

algorithm(han, implements = "allgather", requires = [balanced], steps = "log(m, 2) + 2 * log(q, 2)", bytes = "((m - 1) / m + log(q, 2)) * n")
