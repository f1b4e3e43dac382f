def bruck(comm, input, output, radix):
    """A block travels its distance one digit at a time, packed with the others that go the same way."""
    n, me = comm.size, comm.rank
    block = input.chunks(n)
    held = [block[(me + distance) % n] for distance in range(n)]
    for stride in powers(radix, below = n):
        requests = []
        for hop in range(stride, min(stride * radix, n), stride):
            moving = [distance for distance in range(n) if distance // stride % radix == hop // stride]
            packed = comm.scratch(like = [held[distance] for distance in moving])
            arriving = comm.scratch(like = packed)
            for distance, leaves, arrives in zip(moving, packed.chunks(len(moving)), arriving.chunks(len(moving))):
                copy(held[distance], leaves)
                held[distance] = arrives
            requests += [comm.isend(packed, (me + hop) % n), comm.irecv(arriving, (me - hop) % n)]
        wait(requests)
    for distance in range(n):
        copy(held[distance], output.chunks(n)[me - distance])

algorithm(bruck, implements = "alltoall", params = {"radix": [2, 3, 4]}, steps = "log(p, radix)", bytes = "(radix - 1) / radix * log(p, radix) * n")
