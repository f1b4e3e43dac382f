def recursive_doubling(comm, input, output):
    """Ranks exchange all that they hold at distances 1, 2, 4 and so on."""
    me, block = comm.rank, output.chunks(comm.size)
    copy(input, block[me])
    for distance in powers(2, below = comm.size):
        mine = me - me % distance
        theirs = mine ^ distance
        wait(comm.isend(block[mine:mine + distance], me ^ distance), comm.irecv(block[theirs:theirs + distance], me ^ distance))

algorithm(recursive_doubling, implements = "allgatherv", requires = [power_of_two], steps = "log(p, 2)", bytes = "(p - 1) / p * n")
