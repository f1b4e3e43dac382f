# PyTorch issue 137856: a device mesh takes each group's split colour from a 64-bit hash of its
# ranks. Cut to a C int on its way to ncclCommSplit, the colour can be negative.

def hash64(ranks):
    """FNV-1a, standing in for the report's hash: any that fills 64 bits has the fault."""
    value = 0xcbf29ce484222325
    for byte in str(list(ranks)).codepoints():
        value = (value ^ byte) * 0x100000001b3 % (1 << 64)
    return value

def mesh_lines(comm):
    """This rank's column and row in a mesh of two rows."""
    width = comm.size // 2
    first = comm.rank // width * width
    return [range(comm.rank % width, comm.size, width), range(first, first + width)]

def c_int(value):
    return (value + (1 << 31)) % (1 << 32) - (1 << 31)

def init_device_mesh(comm, data):
    for ranks in mesh_lines(comm):
        comm.split(color = c_int(hash64(ranks)), key = comm.rank).allreduce(data)

def has_two_by_two(case):
    return case.size >= 4

algorithm(init_device_mesh, implements = "allreduce", requires = [commutative, even, has_two_by_two])
