// Calls each function in the list `cases` with 0, 1, 2 and 3, and prints the results.
#include <stdio.h>

extern long (*cases[])(long);

int main(void) {
  for (int i = 0; cases[i]; i++)
    for (long argument = 0; argument < 4; argument++) printf("%d(%ld) = %ld\n", i, argument, cases[i](argument));
  return 0;
}
