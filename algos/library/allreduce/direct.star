load("lib/blocks.star", "reduce_in_order")

def direct(comm, input, output):
    """Two shots over a full mesh: each rank sums one chunk from everyone, then sends it to everyone."""
    n, me = comm.size, comm.rank
    own, chunk = input.chunks(n), output.chunks(n)
    peers = [(me + i) % n for i in range(1, n)]
    terms = [own[me] if rank == me else comm.scratch(like = own[me]) for rank in range(n)]
    wait([comm.isend(own[peer], peer) for peer in peers], [comm.irecv(terms[peer], peer) for peer in peers])
    reduce_in_order(comm, terms, into = chunk[me])
    wait([comm.isend(chunk[me], peer) for peer in peers], [comm.irecv(chunk[peer], peer) for peer in peers])

algorithm(direct, implements = "allreduce", steps = "2", bytes = "2 * (p - 1) / p * n")
