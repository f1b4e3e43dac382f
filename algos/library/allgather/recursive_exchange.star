load("lib/blocks.star", "cyclic")
load("lib/team.star", "blocks_of", "row", "team_of")

def recursive_exchange(comm, input, output, radix):
    """Recursive doubling with a radix, on any number of ranks: rows of `radix` ranks exchange all that they hold."""
    n, me = comm.size, comm.rank
    team, block = team_of(comm, radix), output.chunks(n)
    copy(input, block[me])
    if me != team.host:
        comm.send(input, team.host)
        return comm.recv(cyclic(block, me + 1, n - 1), team.host)
    wait([comm.irecv(block[guest], guest) for guest in team.guests])
    for stride in powers(radix, below = team.size):
        held = {team.rank(seat): blocks_of(team, block, seat - seat % stride, stride) for seat in row(team.seat, stride, radix)}
        mine = held.pop(me)
        wait([comm.isend(mine, peer) for peer in held], [comm.irecv(theirs, peer) for peer, theirs in held.items()])
    wait([comm.isend(cyclic(block, guest + 1, n - 1), guest) for guest in team.guests])

algorithm(recursive_exchange, implements = "allgatherv", params = {"radix": [4, 2, 3]}, steps = "log(p, radix)", bytes = "(p - 1) / p * n")
