load("lib/nodes.star", "two_levels")

def multi_leader(comm, input, output, leaders):
    """MPICH's multi-leader form: several leaders a node each take one part of the vector across the network."""
    node, rail = two_levels(comm)
    leaders = min(leaders, node.size)
    own, part = input.chunks(leaders), output.chunks(leaders)
    for leader in range(leaders):
        node.reduce(own[leader], part[leader], root = leader)
    if node.rank < leaders:
        rail.allreduce(part[node.rank])
    for leader in range(leaders):
        node.broadcast(part[leader], root = leader)

algorithm(multi_leader, implements = "allreduce", requires = [commutative, balanced], params = {"leaders": [4, 2]})
