load("lib/blocks.star", "cyclic")

def bruck(comm, input, output, radix):
    """Each rank multiplies the run of blocks that it holds by `radix` at every step.

    A run that wraps round is sent as two messages, which saves Bruck's final rotation.
    """
    n, me = comm.size, comm.rank
    block = output.chunks(n)
    copy(input, block[me])
    for held in powers(radix, below = n):
        requests = []
        for distance in range(held, min(held * radix, n), held):
            count = min(held, n - distance)
            requests.append(comm.isend(cyclic(block, me, count), (me - distance) % n))
            requests.append(comm.irecv(cyclic(block, me + distance, count), (me + distance) % n))
        wait(requests)

algorithm(bruck, implements = "allgatherv", params = {"radix": [2, 3, 4]}, steps = "log(p, radix)", bytes = "(p - 1) / p * n")
