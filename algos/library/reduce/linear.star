load("lib/blocks.star", "reduce_in_order")

def linear(comm, input, output):
    """Every rank sends to the root, which adds in rank order."""
    if comm.rank != comm.root:
        return comm.send(input, comm.root)
    terms = [input if rank == comm.root else comm.scratch(like = input) for rank in range(comm.size)]
    wait([comm.irecv(term, rank) for rank, term in enumerate(terms) if rank != comm.root])
    reduce_in_order(comm, terms, into = output)

algorithm(linear, implements = "reduce", steps = "1", bytes = "(p - 1) * n")
