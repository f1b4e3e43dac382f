def neighbor_exchange(comm, input, output):
    """Ranks pair up, then trade pairs of blocks with their left and right neighbours in turn."""
    n, me = comm.size, comm.rank
    block = output.chunks(n)
    copy(input, block[me])
    wait(comm.isend(input, me ^ 1), comm.irecv(block[me ^ 1], me ^ 1))
    pair = output.chunks(n // 2)
    ready = pair[me // 2]
    for step in range(1, n // 2):
        direction = -1 if (me + step) % 2 else 1
        arriving = pair[(me // 2 + direction * ((step + 1) // 2)) % (n // 2)]
        wait(comm.isend(ready, (me + direction) % n), comm.irecv(arriving, (me + direction) % n))
        ready = arriving

algorithm(neighbor_exchange, implements = "allgatherv", requires = [even], steps = "p / 2", bytes = "(p - 1) / p * n")
