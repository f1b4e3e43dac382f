def linear(comm, input, output):
    """Each rank adds its input to the prefix from the rank before, and passes the sum on."""
    if comm.rank == 0:
        copy(input, output)
    else:
        comm.reduce_from(output, comm.rank - 1, local = input, incoming = "left")
    if comm.rank + 1 < comm.size:
        comm.send(output, comm.rank + 1)

algorithm(linear, implements = "scan", steps = "p - 1", bytes = "n")
