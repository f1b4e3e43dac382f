load("lib/nodes.star", "two_levels")

def multi_leader(comm, input, output):
    """Each node hands every block to its rank on the destination's rail, so the network carries few, large messages."""
    node, rail = two_levels(comm)
    for_rail = comm.scratch(like = input)
    for outgoing, staged in zip(input.chunks(rail.size), for_rail.chunks(rail.size)):
        node.alltoall(outgoing, staged)
    rail.alltoall(for_rail, output)

algorithm(multi_leader, implements = "alltoall", requires = [balanced, consecutive], steps = "p - 1", bytes = "((q - 1) / q + (m - 1) / m) * n")
