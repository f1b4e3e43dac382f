load("lib/knomial.star", "reduce_up")

def knomial(comm, input, output, radix):
    """Sums meet `radix` at a time up a k-nomial tree, in rank order for any root."""
    reduce_up(comm, input, output, radix)

algorithm(knomial, implements = "reduce", params = {"radix": [4, 3]}, steps = "log(p, radix)", bytes = "(radix - 1) * log(p, radix) * n")
