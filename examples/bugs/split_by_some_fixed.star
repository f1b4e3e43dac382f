# The fix: every rank calls split, and those that want no group pass no colour.

def by_leaders(comm, data):
    node = comm.split(color = comm.node, key = comm.rank)
    leaders = comm.split(color = 0 if node.rank == 0 else None, key = comm.rank)
    node.reduce(data, root = 0)
    if leaders:
        leaders.allreduce(data)
    node.broadcast(data, root = 0)

algorithm(by_leaders, implements = "allreduce", requires = [commutative])
