# Open MPI pull request 10456: HAN runs on its own sub-communicators too, and at each call picks a
# module for that level of the topology. When it picked itself there, it ran its two-level
# allreduce where there are no two levels.

MODULES = {"global": "han", "intra_node": "han", "inter_node": "tuned"}

def two_level(comm, data, han):
    low = comm.split(color = comm.node, key = comm.rank)
    up = comm.split(color = low.rank, key = comm.node)
    low.allreduce(data, algorithm = han, params = {"level": "intra_node"})
    if low.rank == 0:
        up.allreduce(data, algorithm = han, params = {"level": "inter_node"})
    low.broadcast(data, root = 0)

def allreduce_dynamic(comm, data, level):
    if MODULES[level] == "han":
        two_level(comm, data, han = "han_wrong_level.star")
    else:
        comm.allreduce(data, algorithm = "recursive_doubling")

def has_two_levels_at_top(case):
    """HAN declines a user's communicator on one node, or with one rank a node, but not its own."""
    return case.params["level"] != "global" or case.node_count in range(2, case.size)

algorithm(allreduce_dynamic, implements = "allreduce", requires = [commutative, has_two_levels_at_top], params = {"level": ["global"]})
