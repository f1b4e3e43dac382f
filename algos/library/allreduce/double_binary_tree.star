load("lib/pipeline.star", "broadcast_down", "reduce_up")
load("lib/trees.star", "two_trees")

def double_binary_tree(comm, input, output, segments):
    """NCCL's tree: each half goes up and down its own binary tree, and the leaves of one are the inner ranks of the other."""
    trees = two_trees(comm, root = 0)
    reduce_up(comm, trees, input, output, segments)
    broadcast_down(comm, trees, output, segments)

algorithm(
    double_binary_tree,
    implements = "allreduce",
    requires = [commutative],
    params = {"segments": [4, 1]},
    steps = "2 * (log(p, 2) + segments - 1)",
    bytes = "2 * n",
)
