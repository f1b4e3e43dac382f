load("lib/knomial.star", "scatter_in_place")

def scatter_ring(comm, data):
    """Van de Geijn's broadcast for long messages: a binomial scatter, then a ring allgather."""
    n, me = comm.size, comm.rank
    chunk, right = data.chunks(n), (me + 1) % n
    scatter_in_place(comm, chunk)
    for i in range(me, me - n + 1, -1):
        wait(
            comm.isend(chunk[i], right) if right != comm.root else None,
            comm.irecv(chunk[i - 1], (me - 1) % n) if me != comm.root else None,
        )

algorithm(scatter_ring, implements = "broadcast", steps = "log(p, 2) + p - 1", bytes = "2 * (p - 1) / p * n")
