load("lib/pipeline.star", "broadcast_down")
load("lib/trees.star", "two_trees")

def double_binary_tree(comm, data, segments):
    """Each half flows down its own binary tree, and no rank forwards in both."""
    broadcast_down(comm, two_trees(comm, comm.root), data, segments)

algorithm(double_binary_tree, implements = "broadcast", params = {"segments": [4, 1]}, steps = "log(p, 2) + segments - 1", bytes = "n")
