load("lib/knomial.star", "scatter")

def binomial(comm, input, output):
    """Runs of blocks are halved down a binomial tree."""
    scatter(comm, input, output, radix = 2)

algorithm(binomial, implements = "scatter", steps = "log(p, 2)", bytes = "(p - 1) / p * n")
