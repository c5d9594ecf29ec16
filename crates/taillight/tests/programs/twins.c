/* Two functions with the same code, which a linker may fold. */
static volatile long sum;

__attribute__((noinline)) void encode(long count) {
    while (count--)
        sum += count;
}

__attribute__((noinline)) void decode(long count) {
    while (count--)
        sum += count;
}

int main(int count, char **arguments) {
    for (int i = 0; i < 100; i++)
        decode(3000000);
    encode(count);
    return !arguments;
}
