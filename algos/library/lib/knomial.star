"""The k-nomial tree, and the rooted collectives on it. Radix 2 gives the binomial tree.

Ranks form aligned runs of 1, k, k * k and so on. A run is led by the root if it holds the root,
and else by its first rank. So every subtree is a run of consecutive ranks, whatever the root:
operands stay in order, and a subtree's blocks are one slice.
"""

load("lib/blocks.star", "reduce_in_order", "side")

def knomial_tree(comm, root, radix):
    """This rank's `parent`, the `ranks` of its subtree, and its children's subtrees by `levels`, smallest first."""
    n, me = comm.size, comm.rank
    ranks, levels = range(me, me + 1), []
    for width in powers(radix, below = n):
        start = me - me % (width * radix)
        run = range(start, min(start + width * radix, n))
        leader = root if root in run else start
        if leader != me:
            return struct(parent = leader, ranks = ranks, levels = levels)
        children = [range(child, min(child + width, n)) for child in run[::width] if child != ranks[0]]
        if children:
            levels.append(children)
        ranks = run
    return struct(parent = None, ranks = ranks, levels = levels)

def broadcast(comm, data, radix):
    """Passes `data` down the tree, to the largest subtrees first."""
    tree = knomial_tree(comm, comm.root, radix)
    if tree.parent != None:
        comm.recv(data, tree.parent)
    for children in reversed(tree.levels):
        wait([comm.isend(data, child[0]) for child in children])

def reduce_up(comm, input, output, radix):
    """Sums up the tree in rank order."""
    tree, me = knomial_tree(comm, comm.root, radix), comm.rank
    total = input
    if tree.parent != None and tree.levels:
        output = comm.scratch(like = input)
    for children in tree.levels:
        if len(children) == 1:
            comm.reduce_from(output, children[0][0], local = total, incoming = side(children[0][0], me))
        else:
            terms = {child[0]: comm.scratch(like = input) for child in children}
            wait([comm.irecv(term, child) for child, term in terms.items()])
            terms[me] = total
            reduce_in_order(comm, [terms[rank] for rank in sorted(terms)], into = output)
        total = output
    if tree.parent == None:
        copy(total, output)
    else:
        comm.send(total, tree.parent)

def _blocks(buffer, held, ranks):
    return buffer.chunks(len(held))[ranks[0] - held[0]:ranks[-1] + 1 - held[0]]

def gather(comm, input, output, radix):
    """Each rank collects its subtree's blocks and sends them up in one message."""
    tree = knomial_tree(comm, comm.root, radix)
    if tree.parent != None:
        output = comm.scratch(blocks = tree.ranks) if tree.levels else input
    copy(input, _blocks(output, tree.ranks, [comm.rank]))
    for children in tree.levels:
        wait([comm.irecv(_blocks(output, tree.ranks, child), child[0]) for child in children])
    if tree.parent != None:
        comm.send(output, tree.parent)

def scatter(comm, input, output, radix):
    """Each rank receives its subtree's blocks in one message and deals them out."""
    tree = knomial_tree(comm, comm.root, radix)
    if tree.parent != None:
        input = comm.scratch(blocks = tree.ranks) if tree.levels else output
        comm.recv(input, tree.parent)
    for children in reversed(tree.levels):
        wait([comm.isend(_blocks(input, tree.ranks, child), child[0]) for child in children])
    copy(_blocks(input, tree.ranks, [comm.rank]), output)

def scatter_in_place(comm, chunk):
    """Gives each rank its own one of the root's chunks, down the binomial tree."""
    tree = knomial_tree(comm, comm.root, 2)
    if tree.parent != None:
        comm.recv(chunk[tree.ranks[0]:tree.ranks[-1] + 1], tree.parent)
    for [child] in reversed(tree.levels):
        comm.send(chunk[child[0]:child[-1] + 1], child[0])
