# Megatron-LM pull request 5240, and nvFuser's CI: a communicator is created at its first use, by a
# hidden collective that blocks. Two pipeline stages post only non-blocking calls, but reach the
# first uses of their two groups in opposite orders.

def pipeline_step(comm, input, output, lazy):
    stages = range(comm.rank // 2 * 2, comm.rank // 2 * 2 + 2)
    forward = comm.new_group(stages, lazy = lazy)
    backward = comm.new_group(stages, lazy = lazy)
    if forward.rank == 0:
        wait(forward.isend(input, 1), backward.irecv(output, 1))
    else:
        wait(backward.isend(input, 0), forward.irecv(output, 0))
    expect(output, [comm.rank ^ 1])

def step(comm, input, output):
    pipeline_step(comm, input, output, lazy = True)

program(step, requires = [even, out_of_place])
