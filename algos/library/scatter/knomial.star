load("lib/knomial.star", "scatter")

def knomial(comm, input, output, radix):
    """Runs of blocks are cut in `radix` down a k-nomial tree."""
    scatter(comm, input, output, radix)

algorithm(knomial, implements = "scatter", params = {"radix": [4, 3]}, steps = "log(p, radix)", bytes = "(p - 1) / p * n")
