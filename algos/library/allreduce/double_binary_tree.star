load("lib/pipeline.star", "broadcast_down", "reduce_up")
load("lib/trees.star", "binary_tree")

def double_binary_tree(comm, input, output, segments):
    """NCCL's tree: each half goes up and down its own binary tree, and the leaves of one are the inner ranks of the other."""
    n, me = comm.size, comm.rank
    if n % 2:
        second = binary_tree(n, (me - 1) % n, 0, lambda position: (position + 1) % n)
    else:
        second = binary_tree(n, n - 1 - me, 0, lambda position: n - 1 - position)
    trees = [binary_tree(n, me, 0), second]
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
