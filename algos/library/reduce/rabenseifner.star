load("lib/halving.star", "halve")
load("lib/team.star", "butterfly", "fold", "team_of")

def rabenseifner(comm, input, output):
    """Reduce-scatter by recursive halving, then a binomial gather of the parts."""
    team, root = team_of(comm), comm.root
    if comm.size == 1:
        return copy(input, output)
    if comm.rank != team.host:
        comm.send(input, team.host)
        return comm.recv(output, team.host) if comm.rank == root else None
    if output == None:
        output = comm.scratch(like = input)
    history = halve(comm, butterfly(team), fold(comm, team, input, output), output)
    for step, (peer, kept, given) in reversed(enumerate(history)):
        if (team.seat ^ team.seat_of(root)) & (1 << step):
            return comm.send(kept, peer)
        comm.recv(given, peer)
    if comm.rank != root:
        comm.send(output, root)

algorithm(rabenseifner, implements = "reduce", steps = "2 * log(p, 2)", bytes = "2 * (p - 1) / p * n")
