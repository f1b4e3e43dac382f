load("lib/halving.star", "double", "halve")
load("lib/team.star", "allreduce_in_team", "butterfly")

def halve_and_double(comm, team, total, output):
    double(comm, halve(comm, butterfly(team), total, output))

def rabenseifner(comm, input, output):
    """Reduce-scatter by recursive halving, then allgather by recursive doubling."""
    allreduce_in_team(comm, input, output, halve_and_double)

algorithm(rabenseifner, implements = "allreduce", steps = "2 * log(p, 2)", bytes = "2 * (p - 1) / p * n")
