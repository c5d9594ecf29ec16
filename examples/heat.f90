! Heat flows along a rod that is split among the ranks. The last rank has three times the others' cells.
program heat
  use mpi
  implicit none
  integer :: rank, ranks, step, error
  real(8), allocatable :: cells(:)
  real(8) :: own, total

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  allocate (cells(merge(3, 1, rank == ranks - 1)*20000))
  call random_number(cells)
  do step = 1, 100
    call relax(cells, size(cells))
    own = sum(cells)
    call MPI_Allreduce(own, total, 1, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error)
  end do
  if (rank == 0) print '(a, f0.1)', 'heat: ', total
  call MPI_Finalize(error)
end program

subroutine relax(cells, count)
  implicit none
  integer, intent(in) :: count
  real(8), intent(inout) :: cells(count)
  integer :: sweep, cell

  do sweep = 1, 50
    do cell = 2, count - 1
      cells(cell) = (cells(cell - 1) + cells(cell + 1))/2
    end do
  end do
end subroutine
