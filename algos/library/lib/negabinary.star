"""The peers of Swing and of Bine (binomial negabinary) trees, on a power of two of ranks.

Distances are sums of powers of -2, which makes them about a third shorter round a ring than powers of 2.
"""

def peer(rank, step, n):
    """Even ranks move by 1, -1, 3, -5, 11 and so on at steps 0, 1, 2; odd ranks move the other way."""
    distance = (1 + (2 << step) * (-1 if step % 2 else 1)) // 3
    return (rank - distance if rank % 2 else rank + distance) % n

def reach(rank, steps, n):
    """The ranks that `rank` reaches through any of `steps`, taken in order, itself included."""
    ranks = [rank]
    for step in steps:
        ranks += [peer(reached, step, n) for reached in ranks]
    return ranks

def first_in_run(rank, steps, n):
    """The ranks that `rank` hears from in its first `steps` steps are 2 ** steps neighbours. This is the first."""
    first = rank
    for step in range(steps):
        if (rank + step) % 2:
            first -= 1 << step
    return first % n

def bine_tree(comm):
    """This rank's `parent` and its `children`, farthest first, in the distance-halving Bine tree."""
    n, me = comm.size, comm.rank
    here, parent, children = comm.root, None, []
    for step in reversed(range(len(powers(2, below = n)))):
        child = peer(here, step, n)
        if here == me:
            children.append(child)
        elif (me - first_in_run(child, step, n)) % n < 1 << step:
            parent, here = here, child
    return struct(parent = parent, children = children)
