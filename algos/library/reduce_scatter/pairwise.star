def pairwise(comm, input, output):
    """At step i a rank sends the rank i ahead its block, and adds in its own from the rank i behind."""
    n, me = comm.size, comm.rank
    block = input.chunks(n)
    total = block[me]
    for i in range(1, n):
        wait(comm.isend(block[(me + i) % n], (me + i) % n), comm.ireduce_from(output, (me - i) % n, local = total))
        total = output
    copy(total, output)

algorithm(pairwise, implements = "reduce_scatterv", requires = [commutative], steps = "p - 1", bytes = "(p - 1) / p * n")
