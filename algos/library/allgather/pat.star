load("lib/pat.star", "pat_steps")

def pat(comm, input, output, trees):
    """NCCL's parallel aggregated trees: far peers first, and never more than `trees` blocks in a step."""
    n, me = comm.size, comm.rank
    block = output.chunks(n)
    copy(input, block[me])
    for distance, offsets in pat_steps(n, trees):
        sent = comm.isend([block[me - offset] for offset in offsets], (me + distance) % n)
        wait(sent, comm.irecv([block[me - distance - offset] for offset in offsets], (me - distance) % n))

algorithm(pat, implements = "allgatherv", params = {"trees": [4, 1, 2]}, steps = "log(trees, 2) + p / trees - 1", bytes = "(p - 1) / p * n")
