// hammer SECONDS: allocates, loads libraries, throws, forks and starts threads, all at once.
#include "fixture.h"
#include <dlfcn.h>
#include <stdexcept>
#include <thread>
#include <vector>

CALLED void allocate() {
    for (size_t size = 1; size < 1 << 20; size *= 3) {
        void *volatile block = malloc(size);
        free(block);
    }
}

CALLED void load() {
    for (auto name : {"libz.so.1", "libresolv.so.2"}) {
        void *library = dlopen(name, RTLD_NOW);
        CHECK(library && !dlclose(library));
    }
}

CALLED void fling() {
    try {
        throw std::runtime_error("thrown");
    } catch (const std::runtime_error &) {
        errno = ENOTTY;
        for (int i = 0; i < 1000; i++)
            OPAQUE();
        CHECK(errno == ENOTTY);
    }
}

CALLED void split() {
    pid_t child = fork();
    if (!child)
        _exit(0);
    reap(child);
}

CALLED void spawn() { std::thread(fling).join(); }

int main(int argc, char **argv) {
    CHECK(argc == 2);
    double end = seconds() + atof(argv[1]);
    std::vector<std::thread> threads;
    for (auto job : {allocate, load, fling, split, spawn})
        threads.emplace_back([=] {
            while (seconds() < end)
                job();
        });
    for (auto &thread : threads)
        thread.join();
}
