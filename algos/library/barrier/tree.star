load("lib/knomial.star", "knomial_tree")

def tree(comm, radix):
    """Arrivals fan in up a k-nomial tree, and the release fans out."""
    place = knomial_tree(comm, 0, radix)
    for children in place.levels:
        wait([comm.irecv(source = child[0]) for child in children])
    if place.parent != None:
        comm.send(to = place.parent)
        comm.recv(source = place.parent)
    for children in reversed(place.levels):
        wait([comm.isend(to = child[0]) for child in children])

algorithm(tree, implements = "barrier", params = {"radix": [2, 3, 4]}, steps = "2 * log(p, radix)", bytes = "0")
