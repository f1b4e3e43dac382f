load("lib/pipeline.star", "reduce_up")
load("lib/trees.star", "chain_tree")

def chain(comm, input, output, segments):
    """Segments flow from both ends of the rank order to the root, and each rank adds its own on the way."""
    reduce_up(comm, [chain_tree(comm, comm.root)], input, output, segments)

algorithm(chain, implements = "reduce", params = {"segments": [4, 1]}, steps = "p + segments - 2", bytes = "n")
