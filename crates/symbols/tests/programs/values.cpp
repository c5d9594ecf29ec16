// Functions whose parameters tests/values.rs looks up. None is run.
#define KEPT __attribute__((noinline, used))

volatile long sink;

struct Base { long id; };
struct Owner {
    long first, second;
    ~Owner() { sink = first; }
};
enum class Mode : unsigned char { Fast, Slow };

struct Queue : Base {
    static int instances;
    int depth;
    long push(const int &size, Mode mode);
};

KEPT long Queue::push(const int &size, Mode mode) { return id + depth + size + (int)mode; }

KEPT Owner pass_on(Owner owner, int n) { return {owner.second, n}; }

int main() {}
