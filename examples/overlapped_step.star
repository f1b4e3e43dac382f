load("training_step.star", "fills_the_mesh", "stage")

def overlapped_step(comm, input, gradient):
    """A training step whose first and last stages share an embedding, and sum its gradient in the background.

    The first stage starts that sum before it receives the backward pass, and the last after it has sent it.
    MPI lets the two overtake each other. On a GPU, each waits behind the other.
    """
    mesh = comm.mesh(dp = -1, pp = 2, tp = 2)
    embedding = comm.new_group(mesh.pp.members)
    here = mesh.pp.rank
    activation, shared = comm.scratch(like = input), comm.scratch(like = input)
    copy(input, activation)
    stage(mesh, activation, upstream = here - 1, downstream = here + 1)
    summing = embedding.iallreduce(input, shared) if here == 0 else None
    stage(mesh, activation, upstream = here + 1, downstream = here - 1)
    wait(summing if here == 0 else embedding.iallreduce(input, shared))
    mesh.dp.allreduce(shared, gradient)
    expect(gradient, range(mesh.tp.rank, comm.size, 2))

program(overlapped_step, requires = [commutative, fills_the_mesh], rules = "mpi")
