def recursive_doubling(comm, input, output):
    """Hillis and Steele's scan: the window that each rank has summed doubles at every step."""
    n, me = comm.size, comm.rank
    total, earlier = input, comm.scratch(like = input)
    for distance in powers(2, below = n):
        wait(
            comm.isend(total, me + distance) if me + distance < n else None,
            comm.irecv(earlier, me - distance) if me >= distance else None,
        )
        if me >= distance:
            reduce(earlier, total, into = output)
            total = output
    copy(total, output)

algorithm(recursive_doubling, implements = "scan", steps = "log(p, 2)", bytes = "log(p, 2) * n")
