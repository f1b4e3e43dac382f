def ring_order(comm, channel):
    """The ranks node by node. Each channel enters a node at a different rank, as it would at a different NIC."""
    order = []
    for node in range(comm.node_count):
        ranks = comm.ranks_on(node)
        entry = channel % len(ranks)
        order += ranks[entry:] + ranks[:entry]
    return order

def nccl_ring(comm, input, output, channels):
    """NCCL's ring: one ring a channel, each with its share of the data, laid out to visit every node once."""
    n = comm.size
    if n == 1:
        return copy(input, output)
    rings = []
    for channel, (own, total) in enumerate(zip(input.chunks(channels), output.chunks(channels))):
        order = ring_order(comm, channel)
        me = order.index(comm.rank)
        rings.append((me, order[me - 1], order[(me + 1) % n], own.chunks(n), total.chunks(n)))
    for step in range(2 * (n - 1)):
        requests = []
        for me, left, right, own, chunk in rings:
            i = (me - step) % n
            requests.append(comm.isend(chunk[i] if step else own[i], right))
            if step < n - 1:
                requests.append(comm.ireduce_from(chunk[i - 1], left, local = own[i - 1]))
            else:
                requests.append(comm.irecv(chunk[i - 1], left))
        wait(requests)

algorithm(
    nccl_ring,
    implements = "allreduce",
    requires = [commutative],
    params = {"channels": [2]},
    steps = "2 * (p - 1)",
    bytes = "2 * (p - 1) / p * n",
)
