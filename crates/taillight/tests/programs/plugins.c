/* plugins CALLS NAME...: loads, runs and unloads each library in turn, and prints where it was. */
#include "fixture.h"
#include <dlfcn.h>

int main(int argc, char **argv) {
    for (int i = 2; i < argc; i++) {
        void *library = dlopen(argv[i], RTLD_NOW);
        CHECK(library);
        void (*run)(int) = (void (*)(int))dlsym(library, "run");
        run(atoi(argv[1]));
        printf("%p\n", (void *)run);
        CHECK(!dlclose(library));
    }
}
