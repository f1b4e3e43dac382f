load("lib/blocks.star", "apart_from_output")

def pairwise(comm, input, output):
    """At step i a rank sends to the rank i ahead and receives from the rank i behind."""
    n, me = comm.size, comm.rank
    outgoing, incoming = apart_from_output(comm, input).chunks(n), output.chunks(n)
    for i in range(1, n):
        wait(comm.isend(outgoing[(me + i) % n], (me + i) % n), comm.irecv(incoming[me - i], (me - i) % n))
    copy(outgoing[me], incoming[me])

algorithm(pairwise, implements = "alltoallv", steps = "p - 1", bytes = "(p - 1) / p * n")
