# The function below is what one rank does. `quadrille check FILE` tries it on many numbers of
# ranks and layouts, and `quadrille run FILE --ranks 4` executes it.
#
#   comm.rank, comm.size, comm.root, comm.node     where this rank stands
#   data.chunks(n)[i]                              one of n nearly equal slices
#   comm.send(slice, to), comm.recv(slice, source) blocking messages
#   comm.reduce_from(slice, source)                receive, and add to the slice
#   wait(comm.isend(...), comm.irecv(...))         several messages at once
#   copy(source, into), reduce(left, right, into)  local work
#   comm.scratch(like = slice)                     temporary memory
#   comm.split(color, key).allreduce(slice)        another collective, on a group
