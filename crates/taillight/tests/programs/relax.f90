! Smooths a row of numbers a hundred times.
subroutine smooth(row)
  real :: row(100)
  row(2:99) = (row(1:98) + row(3:100)) / 2
end subroutine

program relax
  real :: row(100) = 0
  integer :: step
  row(1) = 1
  do step = 1, 100
    call smooth(row)
  end do
  print '(F6.4)', row(2)
end program
