# The fix: create the communicators when the groups are made, which all ranks do in one order.
load("lazy_group_creation.star", "pipeline_step")

def step(comm, input, output):
    pipeline_step(comm, input, output, lazy = False)

program(step, requires = [even, out_of_place])
