# KokkosComm's error checking: a call that fails on one rank returns a status there, and its peers
# wait for ever. The schedule itself is right, so this one needs `check --faults`.

def exchange(comm, input, output):
    n, me = comm.size, comm.rank
    block = output.chunks(n)
    copy(input, block[me])
    for i in range(1, n):
        wait(comm.isend(input, (me + i) % n), comm.irecv(block[me - i], (me - i) % n))

algorithm(exchange, implements = "allgather", on_fault = "return")
