def split_binary_tree(comm, data):
    """The root's two subtrees get one half each, then their ranks pair up and swap halves."""
    n, half = comm.size, data.chunks(2)
    me = (comm.rank - comm.root) % n

    def rank(position):
        return (position + comm.root) % n

    # Odd positions form one tree and even ones the other; position 2i + 1 pairs with 2i + 2.
    if me == 0:
        wait([comm.isend(half[side], rank(side + 1)) for side in (0, 1) if side + 1 < n])
        return comm.send(half[1], rank(n - 1)) if n % 2 == 0 else None
    index, side = (me - 1) // 2, (me - 1) % 2
    comm.recv(half[side], rank((index - 1) // 2 * 2 + side + 1 if index else 0))
    children = [2 * child + side + 1 for child in (2 * index + 1, 2 * index + 2)]
    wait([comm.isend(half[side], rank(child)) for child in children if child < n])
    partner = 2 * index + 2 - side
    wait(comm.isend(half[side], rank(partner)) if partner < n else None, comm.irecv(half[1 - side], rank(partner)))

algorithm(split_binary_tree, implements = "broadcast", steps = "log(p, 2) + 1", bytes = "3 / 2 * n")
