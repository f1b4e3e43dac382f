"""The steps of NCCL's parallel aggregated trees."""

def pat_steps(n, trees):
    """A list of `(distance, offsets)`: each rank passes the blocks of the ranks `offsets` behind it `distance` ahead.

    Every block follows its own binomial tree, far edges first. The top of the tree takes one step a level,
    until it has `trees` branches. Those are then walked side by side, depth first and an edge at a time,
    so that no step moves more than `trees` blocks.
    """
    distances = powers(2, below = n)
    width = 1 << max(len(distances) + 1 - len(powers(2, below = trees + 1)), 0)
    steps = [(distance, range(0, n - distance, 2 * distance)) for distance in reversed(distances) if distance >= width]

    def walk(offset, size):
        for distance in reversed(powers(2, below = size)):
            if offset + distance < n:
                steps.append((distance, range(offset, n - distance, width)))
                walk(offset + distance, distance)

    walk(0, width)
    return steps
