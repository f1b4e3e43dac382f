load("lib/knomial.star", "gather")

def knomial(comm, input, output, radix):
    """Runs of blocks join `radix` at a time up a k-nomial tree."""
    gather(comm, input, output, radix)

algorithm(knomial, implements = "gather", params = {"radix": [4, 3]}, steps = "log(p, radix)", bytes = "(p - 1) / p * n")
