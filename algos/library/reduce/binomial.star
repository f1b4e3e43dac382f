load("lib/knomial.star", "reduce_up")

def binomial(comm, input, output):
    """Sums meet in pairs up a binomial tree, in rank order for any root."""
    reduce_up(comm, input, output, radix = 2)

algorithm(binomial, implements = "reduce", steps = "log(p, 2)", bytes = "log(p, 2) * n")
