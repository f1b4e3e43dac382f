def dissemination(comm, radix):
    """At each step a rank signals `radix - 1` ranks ahead and hears from as many behind."""
    n, me = comm.size, comm.rank
    for stride in powers(radix, below = n):
        distances = range(stride, min(stride * radix, n), stride)
        wait([comm.isend(to = (me + d) % n) for d in distances], [comm.irecv(source = (me - d) % n) for d in distances])

algorithm(dissemination, implements = "barrier", params = {"radix": [2, 3, 4]}, steps = "log(p, radix)", bytes = "0")
