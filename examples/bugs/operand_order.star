# Open MPI issue 1754: a binomial reduction was used with operators that are not commutative. Its
# tree is rotated to put the root first, which rotates the operands too.

def reduce_to(comm, data, top):
    n = comm.size
    me = (comm.rank - top) % n
    for distance in powers(2, below = n):
        if me & distance:
            return comm.send(data, (comm.rank - distance) % n)
        if me + distance < n:
            comm.reduce_from(data, (comm.rank + distance) % n, incoming = "right")

def binomial(comm, data):
    reduce_to(comm, data, top = comm.root)

algorithm(binomial, implements = "reduce")
