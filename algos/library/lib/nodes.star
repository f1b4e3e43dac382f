"""Groups that follow the nodes."""

def two_levels(comm):
    """This rank's node, and its rail: the ranks with the same place in their nodes, in node order."""
    node = comm.split(color = comm.node, key = comm.rank)
    return node, comm.split(color = node.rank, key = comm.node)

def place_in_node(comm, rank):
    """The number of ranks before `rank` on its node."""
    return comm.ranks_on(comm.node_of(rank)).index(rank)

def in_node_order(comm, buffer):
    """Room for `buffer`'s blocks node by node, and `(block there, block of buffer)` for those that must be moved."""
    order = [rank for node in range(comm.node_count) for rank in comm.ranks_on(node)]
    if order == sorted(order):
        return buffer, []
    staged = comm.scratch(blocks = order)
    block = buffer.chunks(comm.size)
    return staged, zip(staged.chunks(comm.size), [block[rank] for rank in order])
