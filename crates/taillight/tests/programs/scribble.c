/* Overwrites all the memory that it shares with the recorder, again and again, and leaves. */
#include "fixture.h"

int main(int argc, char **argv) {
    CHECK(argc == 2);
    unsigned long start, end, state = atol(argv[1]);
    char line[512];
    for (int round = 0; round < 20; round++) {
        FILE *maps = fopen("/proc/self/maps", "r");
        CHECK(maps);
        while (fgets(line, sizeof line, maps))
            if (strstr(line, "/SYSV") && sscanf(line, "%lx-%lx", &start, &end) == 2)
                for (unsigned long *word = (unsigned long *)start; word < (unsigned long *)end; word++) {
                    state = state * 6364136223846793005 + 1442695040888963407;
                    /* Small values pass more checks than large ones. */
                    *word = state >> (state >> 58) & (round % 2 ? ~0ul : 0x8000000f8000000f);
                }
        fclose(maps);
        usleep(10000);
    }
    _exit(0);
}
