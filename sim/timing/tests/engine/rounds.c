/* Runs rounds of messages, given as lines of "round from to bytes", and prints when each rank ends. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
  int rank, round, from, to, bytes, current = 0, posted = 0;
  MPI_Request requests[256];
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  FILE *flows = fopen(argv[1], "r");
  char *data = SMPI_SHARED_MALLOC(1 << 26);
  while (fscanf(flows, "%d %d %d %d", &round, &from, &to, &bytes) == 4) {
    if (round != current) {
      MPI_Waitall(posted, requests, MPI_STATUSES_IGNORE);
      current = round, posted = 0;
    }
    if (rank == from) MPI_Isend(data, bytes, MPI_BYTE, to, 0, MPI_COMM_WORLD, &requests[posted++]);
    if (rank == to) MPI_Irecv(data, bytes, MPI_BYTE, from, 0, MPI_COMM_WORLD, &requests[posted++]);
  }
  MPI_Waitall(posted, requests, MPI_STATUSES_IGNORE);
  printf("%d %.12f\n", rank, MPI_Wtime());
  SMPI_SHARED_FREE(data);
  MPI_Finalize();
  return 0;
}
