load("lib/team.star", "blocks_of", "reduce_scatter_in_team")

def halve(comm, team, sums, work):
    for distance in reversed(powers(2, below = team.size)):
        mine = team.seat - team.seat % distance
        peer = team.rank(team.seat ^ distance)
        wait(
            comm.isend(blocks_of(team, sums, mine ^ distance, distance), peer),
            comm.ireduce_from(blocks_of(team, work, mine, distance), peer, local = blocks_of(team, sums, mine, distance)),
        )
        sums = work

def recursive_halving(comm, input, output):
    """Ranks trade the half that they do not need, farthest peer first."""
    reduce_scatter_in_team(comm, input, output, halve)

algorithm(recursive_halving, implements = "reduce_scatterv", requires = [commutative], steps = "log(p, 2)", bytes = "(p - 1) / p * n")
