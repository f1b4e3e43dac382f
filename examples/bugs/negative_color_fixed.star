# The fix, PyTorch pull request 137855: reduce the hash to the range of a non-negative C int.
load("negative_color.star", "has_two_by_two", "hash64", "mesh_lines")

def init_device_mesh(comm, data):
    for ranks in mesh_lines(comm):
        comm.split(color = hash64(ranks) % (1 << 31), key = comm.rank).allreduce(data)

algorithm(init_device_mesh, implements = "allreduce", requires = [commutative, even, has_two_by_two])
