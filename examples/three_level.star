def three_level(comm, data):
    """Reduce inside each socket, then inside each node, so that only one rank a node uses the network."""
    socket = comm.split(color = comm.unit("socket") * comm.node_count + comm.node, key = comm.rank)
    node = comm.split(color = comm.node if socket.rank == 0 else None, key = comm.rank)
    network = comm.split(color = 0 if node and node.rank == 0 else None, key = comm.rank)
    below = [group for group in (socket, node) if group]
    for group in below:
        group.reduce(data, root = 0, algorithm = "knomial", params = {"radix": 4})
    if network:
        network.allreduce(data)
    for group in reversed(below):
        group.broadcast(data, root = 0)

algorithm(
    three_level,
    implements = "allreduce",
    requires = [commutative],
    levels = ["socket"],
    cases = [{"ranks": 64, "ranks_per_node": 8, "levels": {"socket": [rank // 4 for rank in range(64)]}}],
)
