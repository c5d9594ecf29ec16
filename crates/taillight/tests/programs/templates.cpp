// A long-named method that does its work in inlined code, in the C library and in the kernel. Beside it,
// a console thread waits for input that seldom comes.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <string>
#include <thread>
#include <vector>

namespace storage::engine {
template <typename Key, typename Value> struct Table {
  std::vector<unsigned> numbers = std::vector<unsigned>(1 << 16);
  int zeros = open("/dev/zero", O_RDONLY);

  __attribute__((noipa)) unsigned rebalance(const std::map<Key, Value> &) {
    if (read(zeros, numbers.data(), numbers.size() * sizeof(unsigned)) < 0) return 0;
    unsigned next = 1;
    std::generate(numbers.begin(), numbers.end(), [&] { return next = next * 1664525 + 1013904223; });
    std::sort(numbers.begin(), numbers.end());
    return numbers[7];
  }
};
}

__attribute__((noipa)) bool read_key(int keyboard) {
  char key;
  return read(keyboard, &key, 1) == 1;
}

int main() {
  int keyboard[2];
  if (pipe(keyboard)) return 1;
  std::thread console([&] {
    while (read_key(keyboard[0])) {
    }
  });
  storage::engine::Table<std::string, std::vector<std::pair<std::string, std::string>>> table;
  for (int round = 0; round < 200; round++) {
    if (round % 100 == 99 && write(keyboard[1], "show port statistics now\n", 25) < 0) return 1;
    table.rebalance({});
  }
  close(keyboard[1]);
  console.join();
}
