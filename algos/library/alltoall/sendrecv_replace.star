def sendrecv_replace(comm, data):
    """Pairs of ranks swap blocks through one block of scratch, so an in-place call needs no second buffer."""
    n, me = comm.size, comm.rank
    block = data.chunks(n)
    arriving = comm.scratch(like = block[0])
    for step in range(n):
        peer = (step - me) % n
        if peer != me:
            wait(comm.isend(block[peer], peer), comm.irecv(arriving, peer))
            copy(arriving, block[peer])

algorithm(sendrecv_replace, implements = "alltoall", steps = "p", bytes = "(p - 1) / p * n")
