#include "fuzz/support.hpp"

#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>

#include "base/files.hpp"

namespace kiln::fuzz {

void expect(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "expected that %s\n", what);
  std::abort();
}

const std::string& scratch() {
  static const struct Scratch {
    Scratch() {
      expect(mkdtemp(path.data()) != nullptr && chdir(path.c_str()) == 0,
             "a directory can be made");
    }
    ~Scratch() { remove_tree(path); }
    std::string path = "/dev/shm/kiln-fuzz-XXXXXX";
  } made;
  return made.path;
}

}  // namespace kiln::fuzz

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  kiln::fuzz::try_input({reinterpret_cast<const char*>(data), size});
  return 0;
}
