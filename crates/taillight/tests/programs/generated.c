/* Spins in a copy of a function that it puts in anonymous memory, as a JIT compiler does. */
#include <string.h>
#include <sys/mman.h>

__attribute__((noinline)) static void spin(void) {
    for (volatile long count = 0; count < 200000000; count++) {}
}

int main(void) {
    char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (code == MAP_FAILED)
        return 1;
    const void *volatile original = (const void *)spin;
    memcpy(code, original, 128);
    __builtin___clear_cache(code, code + 128);
    ((void (*)(void))code)();
}
