def recursive_doubling(comm, input, output):
    """A butterfly of whole sums, in which each rank also keeps what came from below it."""
    me, total, has_prefix = comm.rank, input, False
    theirs, both = comm.scratch(like = input), comm.scratch(like = input)
    for distance in powers(2, below = comm.size):
        peer = me ^ distance
        if peer >= comm.size:
            continue
        wait(comm.isend(total, peer), comm.irecv(theirs, peer))
        if peer > me:
            reduce(total, theirs, into = both)
        else:
            reduce(theirs, total, into = both)
            if has_prefix:
                reduce(theirs, output, into = output)
            else:
                copy(theirs, output)
            has_prefix = True
        total = both

algorithm(recursive_doubling, implements = "exscan", steps = "log(p, 2)", bytes = "log(p, 2) * n")
