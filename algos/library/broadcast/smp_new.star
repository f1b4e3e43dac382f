def smp_new(comm, data):
    """MPICH's broadcast on light subgroups. The root leads its own node, which saves the hop to a fixed leader."""
    home = comm.node_of(comm.root)
    leaders = [comm.root if node == home else comm.ranks_on(node)[0] for node in range(comm.node_count)]
    if comm.rank == leaders[comm.node]:
        comm.subgroup(leaders).broadcast(data, root = home)
    neighbours = comm.ranks_on(comm.node)
    comm.subgroup(neighbours).broadcast(data, root = neighbours.index(leaders[comm.node]))

algorithm(smp_new, implements = "broadcast", steps = "log(p, 2)", bytes = "log(p, 2) * n")
