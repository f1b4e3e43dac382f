load("lib/team.star", "allreduce_in_team")

def exchange(comm, team, total, output):
    theirs = comm.scratch(like = output)
    seat, rank = team.seat, team.rank
    for distance in powers(2, below = team.size):
        peer = rank(seat ^ distance)
        wait(comm.isend(total, peer), comm.irecv(theirs, peer))
        if seat & distance:
            reduce(theirs, total, output)
        else:
            reduce(total, theirs, output)
        total = output

def recursive_doubling(comm, input, output):
    """Ranks exchange whole sums at distances 1, 2, 4 and so on."""
    allreduce_in_team(comm, input, output, exchange)

algorithm(recursive_doubling, implements = "allreduce", steps = "log(p, 2)", bytes = "log(p, 2) * n")
