/* exec [keep|clear]: replaces itself, with or without its environment. */
#include "fixture.h"

EMPTY(in_new_image)

CALLED void replace(char *self, char **environment) { CHECK(!execve(self, (char *[]){self, NULL}, environment)); }

static char *nothing[] = {NULL};

int main(int argc, char **argv) {
    if (argc > 1)
        replace(argv[0], strcmp(argv[1], "keep") ? nothing : environ);
    in_new_image();
}
