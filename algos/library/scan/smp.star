def smp(comm, input, output):
    """Scan inside each node, scan the nodes' totals, then add the earlier nodes' sum in front."""
    node = comm.subgroup(comm.ranks_on(comm.node))
    node.scan(input, output)
    earlier, last = comm.scratch(like = output), node.size - 1
    if node.rank == last:
        comm.subgroup([comm.ranks_on(each)[-1] for each in range(comm.node_count)]).exscan(output, earlier)
    if comm.node > 0:
        node.broadcast(earlier, root = last)
        reduce(earlier, output, into = output)

algorithm(smp, implements = "scan", requires = [consecutive], steps = "log(m, 2) + 2 * log(q, 2)", bytes = "log(p, 2) * n")
