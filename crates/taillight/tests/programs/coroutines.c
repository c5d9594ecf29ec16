/* Three coroutines that hand over to each other: on the heap, in a mapping, and in main's frame. */
#include "fixture.h"
#include <sys/mman.h>
#include <ucontext.h>

enum { COROUTINES = 3, ROUNDS = 2000, STACK = 1 << 16 };
static ucontext_t contexts[COROUTINES], home;

EMPTY(work)
CALLED void yield(int self) { swapcontext(&contexts[self], &contexts[(self + 1) % COROUTINES]); }

CALLED void step(int self) {
    work();
    yield(self);
    work();
}

static void coroutine(int self) {
    for (int round = 0; round < ROUNDS; round++)
        step(self);
    if (self + 1 < COROUTINES)
        setcontext(&contexts[self + 1]);
}

int main(void) {
    char local[STACK];
    void *stacks[] = {malloc(STACK), local, mmap(NULL, STACK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)};
    for (int i = 0; i < COROUTINES; i++) {
        getcontext(&contexts[i]);
        contexts[i].uc_stack = (stack_t){.ss_sp = stacks[i], .ss_size = STACK};
        contexts[i].uc_link = &home;
        makecontext(&contexts[i], (void (*)(void))coroutine, 1, i);
    }
    swapcontext(&home, &contexts[0]);
}
