load("lib/blocks.star", "side")
load("lib/team.star", "blocks_of", "reduce_scatter_in_team")

def halve(comm, team, sums, work):
    for distance in powers(2, below = team.size):
        peer = team.rank(team.seat ^ distance)
        requests = []
        for seat in range(team.seat % (2 * distance), team.size, 2 * distance):
            kept, own = blocks_of(team, work, seat), blocks_of(team, sums, seat)
            requests.append(comm.isend(blocks_of(team, sums, seat ^ distance), peer))
            requests.append(comm.ireduce_from(kept, peer, local = own, incoming = side(peer, comm.rank)))
        wait(requests)
        sums = work

def butterfly(comm, input, output):
    """Ranks trade every other block that they still hold, nearest peer first, which keeps rank order."""
    reduce_scatter_in_team(comm, input, output, halve)

algorithm(butterfly, implements = "reduce_scatterv", steps = "log(p, 2)", bytes = "(p - 1) / p * n")
