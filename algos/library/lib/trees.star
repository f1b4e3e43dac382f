"""Chains and binary trees, as one rank sees them, for `lib/pipeline.star`.

A tree has this rank's `parent` and `height`, its `children` as `(rank, height)`, and `top`, the root's height.
A parent is always higher than its children.
"""

def chain_tree(comm, root):
    """Two chains that meet at the root, one from rank 0 and one from the last rank."""
    n, me = comm.size, comm.rank
    top = max(root, n - 1 - root)

    def height(rank):
        return top - abs(rank - root)

    parent = None if me == root else me + 1 if me < root else me - 1
    children = [(rank, height(rank)) for rank in (me - 1, me + 1) if rank in range(n) and rank != parent]
    return struct(parent = parent, height = height(me), children = children, top = top)

def _summit(run):
    # The left subtree is complete, so every other member of the run is a leaf.
    height = len(powers(2, below = len(run) + 1)) - 1
    return run[(1 << height) - 1], height

def binary_tree(n, me, root, rank = lambda position: position):
    """An in-order binary tree on positions 0 to n - 1. `rank(position)` says who is there."""
    top = len(powers(2, below = max(root, n - 1 - root) + 1))
    parent, here, height, run = None, root, top, range(n)
    for _ in range(top):
        if here != me:
            parent = rank(here)
            run = range(run[0], here) if me < here else range(here + 1, run[-1] + 1)
            here, height = _summit(run)
    below = [_summit(side) for side in (range(run[0], me), range(me + 1, run[-1] + 1)) if side]
    return struct(parent = parent, height = height, children = [(rank(child), h) for child, h in below], top = top)

def two_trees(comm, root):
    """Two binary trees under one root. Each other rank is a leaf in at least one of them."""
    n = comm.size
    me = (comm.rank - root) % n

    # The second tree mirrors the first on an odd number of ranks, and else shifts it by one.
    def moved(position, shift):
        if position == 0:
            return 0
        return n - position if n % 2 else (position - 1 + shift) % (n - 1) + 1

    return [
        binary_tree(n, me, 0, lambda position: (position + root) % n),
        binary_tree(n, moved(me, -1), 0, lambda position: (moved(position, 1) + root) % n),
    ]
