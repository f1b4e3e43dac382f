# PyTorch pull request 173687: split colours were non-negative, but still hashes of the group's
# ranks. In a large job two pairs got the same colour, and so became one group of four.

def hash_color(ranks):
    """Boost's hash_combine over the ranks, reduced to a C int."""
    value = 0
    for rank in ranks:
        value = (value ^ (rank + 0x9e3779b9 + (value << 6) + (value >> 2))) % (1 << 64)
    return value % ((1 << 31) - 1)

def sum_in_pairs(comm, data, color_of):
    ranks = [comm.rank & ~1, comm.rank | 1]
    pair = comm.split(color = color_of(ranks), key = comm.rank)
    pair.expect_members(ranks)
    pair.allreduce(data)

def step(comm, data):
    sum_in_pairs(comm, data, hash_color)

program(step, requires = [even], cases = [{"ranks": 2048, "ranks_per_node": 8}])
