# The fix: the key is the rank of the node's leader, which all ranks of a node share.
load("han_split_key.star", "allgather")

def han(comm, input, output):
    allgather(comm, input, output, key = comm.ranks_on(comm.node)[0])

algorithm(han, implements = "allgather", requires = [balanced])
