load("lib/pat.star", "pat_steps")

def pat(comm, input, output, trees):
    """NCCL's parallel aggregated trees: the allgather run backwards, adding as it goes."""
    n, me = comm.size, comm.rank
    own = input.chunks(n)
    total = [own[me - offset] for offset in range(n)]
    sums = {0: output}
    for distance, offsets in reversed(pat_steps(n, trees)):
        requests = [comm.isend([total[offset + distance] for offset in offsets], (me - distance) % n)]
        for offset in offsets:
            if offset not in sums:
                sums[offset] = comm.scratch(like = total[offset])
            requests.append(comm.ireduce_from(sums[offset], (me + distance) % n, local = total[offset]))
            total[offset] = sums[offset]
        wait(requests)
    copy(total[0], output)

algorithm(
    pat,
    implements = "reduce_scatterv",
    requires = [commutative],
    params = {"trees": [4, 1, 2]},
    steps = "log(trees, 2) + p / trees - 1",
    bytes = "(p - 1) / p * n",
)
