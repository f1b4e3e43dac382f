load("lib/blocks.star", "reduce_in_order")
load("lib/team.star", "allreduce_in_team", "row")

def recursive_exchange(comm, input, output, radix):
    """Recursive doubling with a radix: rows of `radix` ranks exchange whole sums, and all add them in the same order."""

    def exchange(comm, team, total, output):
        for stride in powers(radix, below = team.size):
            ranks = [team.rank(seat) for seat in row(team.seat, stride, radix)]
            theirs = {peer: comm.scratch(like = output) for peer in ranks if peer != comm.rank}
            wait([comm.isend(total, peer) for peer in theirs], [comm.irecv(term, peer) for peer, term in theirs.items()])
            reduce_in_order(comm, [theirs.get(rank, total) for rank in ranks], into = output)
            total = output

    allreduce_in_team(comm, input, output, exchange, radix)

algorithm(
    recursive_exchange,
    implements = "allreduce",
    params = {"radix": [4, 2, 3]},
    steps = "log(p, radix)",
    bytes = "(radix - 1) * log(p, radix) * n",
)
