def brent_kung(comm, data):
    """A sweep up a binomial tree and a sweep back down, with fewer than 2p messages in all."""
    n, me = comm.size, comm.rank

    def step(distance, sends_at):
        # Counting from 1, the ranks at `sends_at` modulo twice the distance send, and those halfway between receive.
        place = (me + 1) % (2 * distance)
        if place == sends_at and me + distance < n:
            comm.send(data, me + distance)
        elif place == distance - sends_at and me >= distance:
            comm.reduce_from(data, me - distance, incoming = "left")

    for distance in powers(2, below = n):
        step(distance, sends_at = distance)
    for distance in reversed(powers(2, below = n)):
        step(distance, sends_at = 0)

algorithm(brent_kung, implements = "scan", steps = "2 * log(p, 2) - 1", bytes = "log(p, 2) * n")
