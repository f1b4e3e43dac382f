load("lib/pipeline.star", "reduce_up")
load("lib/trees.star", "binary_tree")

def in_order_binary(comm, input, output, segments):
    """Segments flow up a binary tree with the lower ranks on the left."""
    reduce_up(comm, [binary_tree(comm.size, comm.rank, comm.root)], input, output, segments)

algorithm(in_order_binary, implements = "reduce", params = {"segments": [4, 1]}, steps = "log(p, 2) + segments - 1", bytes = "2 * n")
