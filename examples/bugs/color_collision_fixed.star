# The fix: the colour is the group's lowest rank, which no other group of the split has.
load("color_collision.star", "sum_in_pairs")

def step(comm, data):
    sum_in_pairs(comm, data, min)

program(step, requires = [even], cases = [{"ranks": 2048, "ranks_per_node": 8}])
