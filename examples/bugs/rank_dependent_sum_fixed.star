# The fix: every rank adds in the same order.
load("rank_dependent_sum.star", "everyones")

def one_shot(comm, data):
    term = everyones(comm, data)
    copy(term[0], data)
    for rank in range(1, comm.size):
        reduce(data, term[rank], into = data)

algorithm(one_shot, implements = "allreduce", requires = [commutative])
