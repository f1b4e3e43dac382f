load("lib/pipeline.star", "broadcast_down")
load("lib/trees.star", tree = "binary_tree")

def binary_tree(comm, data, segments):
    """Segments flow down a binary tree."""
    broadcast_down(comm, [tree(comm.size, comm.rank, comm.root)], data, segments)

algorithm(binary_tree, implements = "broadcast", params = {"segments": [4, 1]}, steps = "log(p, 2) + segments - 1", bytes = "2 * n")
