def chain(comm, data, segments):
    """Segments flow once round the ring from the root, as in NCCL."""
    n, me = comm.size, comm.rank
    segment, place = data.chunks(segments), (me - comm.root) % n
    for s in range(segments + 1):
        wait(
            comm.irecv(segment[s], (me - 1) % n) if place > 0 and s < segments else None,
            comm.isend(segment[s - 1], (me + 1) % n) if place < n - 1 and s > 0 else None,
        )

algorithm(chain, implements = "broadcast", params = {"segments": [4, 1]}, steps = "p + segments - 2", bytes = "n")
