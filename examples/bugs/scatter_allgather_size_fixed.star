# The fix: expect what the peer holds.
load("scatter_allgather_size.star", "scatter_allgather")

def broadcast(comm, data):
    scatter_allgather(comm, data, receive_size = lambda held, wanted: wanted)

algorithm(broadcast, implements = "broadcast")
