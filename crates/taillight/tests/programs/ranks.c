/* The last rank does three times the others' work in relax. */
#include "fixture.h"
#include <mpi.h>

CALLED void relax(double length) { burn(length); }

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    for (int step = 0; step < 10; step++) {
        relax(rank == ranks - 1 ? 0.15 : 0.05);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
