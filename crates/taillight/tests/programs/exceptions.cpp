// An exception through two frames. gcc runs their exit hooks, and clang does not.
#include "fixture.h"

namespace app {
CALLED void fail(int code) { throw code; }

struct Parser {
    CALLED int parse(const char *) const {
        fail(7);
        return 0;
    }
};

CALLED int large() {
    volatile char room[3000];
    room[0] = 1;
    return room[0];
}
} // namespace app

int main() {
    try {
        return app::Parser().parse("");
    } catch (int code) {
        return app::large() + code - 8;
    }
}
