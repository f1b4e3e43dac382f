load("lib/knomial.star", "broadcast")

def knomial(comm, data, radix):
    """The number of ranks that hold the data grows `radix`-fold at every step."""
    broadcast(comm, data, radix)

algorithm(knomial, implements = "broadcast", params = {"radix": [4, 3]}, steps = "log(p, radix)", bytes = "(radix - 1) * log(p, radix) * n")
