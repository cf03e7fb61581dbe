// `fuzz-NAME DIRECTORY`, with no libFuzzer: runs each file there, and seeded changes to each.

#include <cstdio>
#include <random>

#include "base/files.hpp"
#include "base/text.hpp"
#include "fuzz/support.hpp"

int main(int argc, char** argv) {
  using namespace kiln;
  fuzz::expect(argc == 2 && !names_in(argv[1]).empty(), "a directory of inputs is given");
  const std::string directory = absolute_path(argv[1]);
  for (const std::string& name : names_in(directory)) {
    std::fprintf(stderr, "%s\n", name.c_str());
    const std::string seed = read_file(concat(directory, '/', name));
    fuzz::try_input(seed);
    std::mt19937 random(1);
    for (int round = 0; round < 200 && !seed.empty(); ++round) {
      std::string input = seed;
      input[random() % input.size()] = static_cast<char>(random());
      if (round % 10 == 0) input.resize(random() % input.size());
      fuzz::try_input(input);
    }
  }
}
