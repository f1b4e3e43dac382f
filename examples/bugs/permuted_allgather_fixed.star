# The fix: translate each place in hardware order back to its rank.
load("permuted_allgather.star", "hardware_order", "ring")

def allgather(comm, input, output):
    order, block = hardware_order(comm), output.chunks(comm.size)
    ring(comm, input, order, slot = [block[rank] for rank in order])

algorithm(allgather, implements = "allgather")
