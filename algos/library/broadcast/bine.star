load("lib/negabinary.star", "bine_tree")

def bine(comm, data):
    """The data goes down a Bine tree, whose edges are shorter round a ring than a binomial tree's."""
    tree = bine_tree(comm)
    if tree.parent != None:
        comm.recv(data, tree.parent)
    for child in tree.children:
        comm.send(data, child)

algorithm(bine, implements = "broadcast", requires = [power_of_two], steps = "log(p, 2)", bytes = "log(p, 2) * n")
