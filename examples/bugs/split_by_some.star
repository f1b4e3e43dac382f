# MPICH commit 7f0f0b8b23 and NeMo RL pull request 3189: only the ranks that wanted the new group
# called split, but a split is a collective of the whole parent.

def by_leaders(comm, data):
    node = comm.split(color = comm.node, key = comm.rank)
    node.reduce(data, root = 0)
    if node.rank == 0:
        leaders = comm.split(color = 0, key = comm.rank)
        leaders.allreduce(data)
    node.broadcast(data, root = 0)

algorithm(by_leaders, implements = "allreduce", requires = [commutative])
