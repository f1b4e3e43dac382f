# The fix: the guard tests the order of the ranks too.
load("multi_leader_order.star", "multi_leader")

algorithm(multi_leader, implements = "allgather", requires = [balanced, consecutive])
