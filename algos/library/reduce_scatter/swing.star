load("lib/negabinary.star", "peer", "reach")

def swing(comm, input, output):
    """Each rank gives its swinging peer the blocks of the ranks that the peer will go on to reach."""
    n, me = comm.size, comm.rank
    count = len(powers(2, below = n))
    sums, work = input.chunks(n), comm.scratch(like = input).chunks(n)
    for step in range(count):
        other, later = peer(me, step, n), range(step + 1, count)
        wait(
            comm.isend([sums[rank] for rank in reach(other, later, n)], other),
            [comm.ireduce_from(work[rank], other, local = sums[rank]) for rank in reach(me, later, n)],
        )
        sums = work
    copy(sums[me], output)

algorithm(swing, implements = "reduce_scatterv", requires = [commutative, power_of_two], steps = "log(p, 2)", bytes = "(p - 1) / p * n")
