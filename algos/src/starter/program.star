def step(comm, data):
    """Sums inside each pair, then across the pairs."""
    mesh = comm.mesh(dp = -1, tp = 2)
    mesh.tp.allreduce(data)
    expect(data, mesh.tp.members)
    mesh.dp.allreduce(data)
    expect(data, range(comm.size))

program(step, requires = [commutative, even])
