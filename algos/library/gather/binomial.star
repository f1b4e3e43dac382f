load("lib/knomial.star", "gather")

def binomial(comm, input, output):
    """Runs of blocks join in pairs up a binomial tree."""
    gather(comm, input, output, radix = 2)

algorithm(binomial, implements = "gather", steps = "log(p, 2)", bytes = "(p - 1) / p * n")
