"""Helpers for runs of blocks and for ordered sums."""

def cyclic(block, start, count):
    """`count` blocks from `start` on, wrapping round: a list of one or two slices."""
    n = len(block)
    start %= n
    if start + count <= n:
        return [block[start:start + count]]
    return [block[start:], block[:start + count - n]]

def reduce_in_order(comm, terms, into):
    """Reduces `terms` from left to right. `into` may be one of them."""
    if len(terms) == 1:
        return copy(terms[0], into)
    total = terms[0]
    if len(terms) > 2:
        partial = comm.scratch(like = into)
        for term in terms[1:-1]:
            reduce(total, term, into = partial)
            total = partial
    reduce(total, terms[-1], into = into)

def side(peer, me):
    """The side that an operand from `peer` takes so that the operands stay in rank order."""
    return "left" if peer < me else "right"

def apart_from_output(comm, input):
    """The input, or in place a copy of it, so that writing the output cannot spoil it."""
    if not comm.in_place:
        return input
    saved = comm.scratch(like = input)
    copy(input, saved)
    return saved
