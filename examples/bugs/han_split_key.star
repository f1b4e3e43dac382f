# Open MPI pull request 14202: the split across nodes had each rank's own number as its key, so
# the ranks of one node could get different node indices. Block and round-robin layouts hide it.

def allgather(comm, input, output, key):
    low = comm.split(color = comm.node, key = comm.rank)
    up = comm.split(color = low.rank, key = key)
    column = comm.scratch(blocks = range(up.size))
    table = comm.scratch(like = output)
    up.allgather(input, column)
    low.allgather(column, table)

    # The reordering takes a rank's place in `up` to be the index of its node.
    for local, by_node in enumerate(table.chunks(low.size)):
        for node, block in enumerate(by_node.chunks(up.size)):
            copy(block, output.chunks(comm.size)[comm.ranks_on(node)[local]])

def han(comm, input, output):
    allgather(comm, input, output, key = comm.rank)

algorithm(han, implements = "allgather", requires = [balanced])
