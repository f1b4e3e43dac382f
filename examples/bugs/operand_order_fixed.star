# The fix: reduce in rank order to rank 0, and send the result on to the root.
load("operand_order.star", "reduce_to")

def binomial(comm, data):
    reduce_to(comm, data, top = 0)
    if comm.root != 0 and comm.rank == 0:
        comm.send(data, comm.root)
    elif comm.root != 0 and comm.rank == comm.root:
        comm.recv(data, 0)

algorithm(binomial, implements = "reduce")
