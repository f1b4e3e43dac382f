load("lib/blocks.star", "cyclic")
load("lib/negabinary.star", "first_in_run", "peer")

def bine(comm, input, output):
    """A Bine butterfly: each rank's run of blocks doubles to the left and to the right in turn."""
    n, me = comm.size, comm.rank
    block = output.chunks(n)
    copy(input, block[me])
    for step, held in enumerate(powers(2, below = n)):
        other = peer(me, step, n)
        wait(
            comm.isend(cyclic(block, first_in_run(me, step, n), held), other),
            comm.irecv(cyclic(block, first_in_run(other, step, n), held), other),
        )

algorithm(bine, implements = "allgatherv", requires = [power_of_two], steps = "log(p, 2)", bytes = "(p - 1) / p * n")
