/* With -DLIBRARY, a library with no hooks. Otherwise a program that uses it in the way that its argument names. */
#include "fixture.h"
#include <dlfcn.h>

#ifdef LIBRARY
CALLED static void grind(void) { burn(0.001); }
void engine_step(void) { grind(); OPAQUE(); }
#else
static volatile int calls;

CALLED void in_child(void) { calls++; }

static void load_and_step(int steps) {
    void *library = dlopen("./libengine.so", RTLD_NOW);
    CHECK(library);
    for (int i = 0; i < steps; i++)
        ((void (*)(void))dlsym(library, "engine_step"))();
    dlclose(library);
}

int main(int count, char **arguments) {
    CHECK(count == 2);
    if (strcmp(arguments[1], "busy") == 0)
        load_and_step(1500);
    for (int i = 0; i < 20 && strcmp(arguments[1], "reload") == 0; i++)
        load_and_step(2);
    if (strcmp(arguments[1], "exec") == 0)
        in_child();
    if (strcmp(arguments[1], "children") == 0) {
        pid_t child = fork();
        if (child == 0) {
            in_child();
            _exit(0);
        }
        reap(child);
        child = vfork();
        if (child == 0) {
            in_child();
            execl(arguments[0], arguments[0], "exec", NULL);
            _exit(1);
        }
        reap(child);
    }
}
#endif
