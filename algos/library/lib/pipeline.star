"""Moves segments along the trees of `lib/trees.star`, all trees at once and one part of the data on each.

Both ends of an edge work out from the child's height at which step a segment crosses it.
"""

load("lib/blocks.star", "reduce_in_order")

def broadcast_down(comm, trees, data, segments):
    """Passes `data` from the root to the leaves."""
    top, live = trees[0].top, range(segments)
    parts = [part.chunks(segments) for part in data.chunks(len(trees))]
    for step in range(1 - top, segments):
        requests = []
        for tree, segment in zip(trees, parts):
            if tree.parent != None and step + tree.height in live:
                requests.append(comm.irecv(segment[step + tree.height], tree.parent))
            requests += [comm.isend(segment[step + height], child) for child, height in tree.children if step + height in live]
        wait(requests)

def reduce_up(comm, trees, input, output, segments):
    """Sums from the leaves to the root's `output`, each rank adding in rank order."""
    top, live = trees[0].top, range(segments)
    if output == None:
        output = comm.scratch(like = input)
    parts = []
    for tree, own, total in zip(trees, input.chunks(len(trees)), output.chunks(len(trees))):
        terms = {child: comm.scratch(like = own).chunks(segments) for child, _ in tree.children}
        terms[comm.rank] = own.chunks(segments)
        is_leaf = tree.parent != None and not tree.children
        parts.append((tree, terms, (own if is_leaf else total).chunks(segments)))
    for step in range(top + segments):
        requests = []
        for tree, terms, total in parts:
            due = step - tree.height
            if due in live:
                reduce_in_order(comm, [terms[rank][due] for rank in sorted(terms)], into = total[due])
                if tree.parent != None:
                    requests.append(comm.isend(total[due], tree.parent))
            requests += [comm.irecv(terms[child][step - height], child) for child, height in tree.children if step - height in live]
        wait(requests)
