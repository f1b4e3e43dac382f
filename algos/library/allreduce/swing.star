load("lib/halving.star", "double", "halve")
load("lib/negabinary.star", "peer", "reach")
load("lib/team.star", "allreduce_in_team")

def halve_and_double(comm, team, total, output):
    n, me = team.size, team.seat
    count = len(powers(2, below = n))
    steps = []
    for step in range(count):
        other, later = peer(me, step, n), range(step + 1, count)

        # All ranks that later steps join must keep the same half.
        steps.append((team.rank(other), int(min(reach(me, later, n)) > min(reach(other, later, n)))))
    double(comm, halve(comm, steps, total, output))

def swing(comm, input, output):
    """Halving and doubling with peers that swing from side to side, for shorter routes on a ring or torus."""
    allreduce_in_team(comm, input, output, halve_and_double)

algorithm(swing, implements = "allreduce", requires = [commutative], steps = "2 * log(p, 2)", bytes = "2 * (p - 1) / p * n")
