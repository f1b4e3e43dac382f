load("lib/team.star", "row", "team_of")

def recursive_exchange(comm, radix):
    """Rows of `radix` ranks signal each other. Radix 2 is recursive doubling."""
    team = team_of(comm, radix)
    if comm.rank != team.host:
        comm.send(to = team.host)
        return comm.recv(source = team.host)
    wait([comm.irecv(source = guest) for guest in team.guests])
    for stride in powers(radix, below = team.size):
        peers = [team.rank(seat) for seat in row(team.seat, stride, radix) if seat != team.seat]
        wait([comm.isend(to = peer) for peer in peers], [comm.irecv(source = peer) for peer in peers])
    wait([comm.isend(to = guest) for guest in team.guests])

algorithm(recursive_exchange, implements = "barrier", params = {"radix": [2, 3, 4]}, steps = "log(p, radix)", bytes = "0")
