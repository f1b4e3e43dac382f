# The fix: post the send and the receive together, as between ncclGroupStart and ncclGroupEnd.

def ring(comm, data):
    n, me = comm.size, comm.rank
    block = data.chunks(n)
    for i in range(n - 1):
        wait(comm.isend(block[me - i], (me + 1) % n), comm.irecv(block[me - i - 1], (me - 1) % n))

algorithm(ring, implements = "allgather")
