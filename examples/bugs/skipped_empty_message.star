# Open MPI pull request 12269: in alltoallv the sender skipped empty messages, and the receiver
# waited for them.

def pairwise(comm, input, output):
    n, me = comm.size, comm.rank
    outgoing, incoming = input.chunks(n), output.chunks(n)
    copy(outgoing[me], incoming[me])
    for i in range(1, n):
        to, source = (me + i) % n, (me - i) % n
        request = comm.irecv(incoming[source], source)
        if outgoing[to].count > 0:
            comm.send(outgoing[to], to)
        wait(request)

algorithm(pairwise, implements = "alltoallv", requires = [out_of_place])
