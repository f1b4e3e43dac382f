def two_level(comm, data):
    node = comm.split(color = comm.node, key = comm.rank)
    rail = comm.split(color = node.rank, key = comm.node)
    mine = node.reduce_scatter(data)      # any algorithm, chosen per level
    rail.allreduce(mine)
    node.allgather(data)

algorithm(two_level, implements = "allreduce", requires = [commutative, balanced])
