load("lib/negabinary.star", "bine_tree")

def bine(comm, input, output):
    """Sums go up a Bine tree, whose edges are shorter round a ring than a binomial tree's."""
    tree, total = bine_tree(comm), input
    if output == None and tree.children:
        output = comm.scratch(like = input)
    for child in reversed(tree.children):
        comm.reduce_from(output, child, local = total)
        total = output
    if tree.parent == None:
        copy(total, output)
    else:
        comm.send(total, tree.parent)

algorithm(bine, implements = "reduce", requires = [commutative, power_of_two], steps = "log(p, 2)", bytes = "log(p, 2) * n")
