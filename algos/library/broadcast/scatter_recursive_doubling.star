load("lib/knomial.star", "scatter_in_place")

def scatter_recursive_doubling(comm, data):
    """A binomial scatter, then an allgather by recursive doubling."""
    me, chunk = comm.rank, data.chunks(comm.size)
    scatter_in_place(comm, chunk)
    for distance in powers(2, below = comm.size):
        peer, run = me ^ distance, data.chunks(comm.size // distance)
        wait(
            comm.isend(run[me // distance], peer) if peer != comm.root else None,
            comm.irecv(run[peer // distance], peer) if me != comm.root else None,
        )

algorithm(
    scatter_recursive_doubling,
    implements = "broadcast",
    requires = [power_of_two],
    steps = "2 * log(p, 2)",
    bytes = "2 * (p - 1) / p * n",
)
