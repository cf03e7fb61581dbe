// One client of the soak: `soak-client library|launcher SEED`, in a directory of its own.
//
// It asks for kernels without end, runs each, and prints a line for it: the way that it was served,
// or "killed" if the launcher itself was. At a wrong value or any other failure it says so, and
// exits.

#include <dlfcn.h>
#include <sys/wait.h>

#include <cstdio>
#include <random>

#include <kiln/client.hpp>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/memory.hpp"
#include "base/process.hpp"

namespace kiln {
namespace {

struct Answer {
  std::string how;
  int value = 0;
};

Answer ask_library(const Client& client, const std::string& source) {
  const Result result = client.compile(
      {.source = source, .flags = {"-nostdlib", "-pipe", "-Iinclude"}, .language = Language::c});
  if (!result) fail("a build failed: ", result.error());
  return {result.origin() == Origin::hit        ? "hit"
          : result.origin() == Origin::uncached ? "uncached"
                                                : "miss",
          result.load().function<int()>("f")()};
}

Answer ask_launcher(const std::string& source) {
  replace_file("k.c", source, 0600);
  const Fd errors = make_memory_file("errors");
  const std::string kiln = find_own_program("bin/kiln");
  const int status = Child({.program = kiln,
                            .arguments = {"kiln", "cc", "-shared", "-fPIC", "-nostdlib", "-pipe",
                                          "-Iinclude", "k.c", "-o", "k.so"},
                            .descriptors = {-1, -1, errors.get()}})
                         .wait();
  if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) return {"killed"};
  if (status != 0) fail("a build failed with status ", status, ": ", read_all(errors.reopen()));
  const std::unique_ptr<void, int (*)(void*)> module(dlopen("./k.so", RTLD_NOW), dlclose);
  if (!module) fail("a result does not load: ", dlerror());
  return {"launched", reinterpret_cast<int (*)()>(dlsym(module.get(), "f"))()};
}

void soak(bool through_library, unsigned seed) {
  std::mt19937 random(seed);
  std::geometric_distribution<int> popular(0.35);
  const Client client;
  make_directories("include");
  for (int step = 0, version = 0;; ++step) {
    if (step % 200 == 0) {
      version = random() % 2;
      replace_file("include/v.h", concat("#define V ", version, '\n'), 0600);
    }
    const int number = random() % 500 == 0 ? random() % 1'000'000 : popular(random);
    const std::string source =
        concat("#include <v.h>\nint f(void) { return ", number, " * 10 + V; }\n");
    const auto [how, value] = through_library ? ask_library(client, source) : ask_launcher(source);
    if (how != "killed" && value != number * 10 + version)
      fail("kernel ", number, " with V=", version, " gave ", value);
    write_all(1, how + '\n');
  }
}

}  // namespace
}  // namespace kiln

int main(int argc, char** argv) try {
  if (argc != 3) kiln::fail("usage: soak-client library|launcher SEED");
  kiln::soak(std::string_view(argv[1]) == "library", std::stoul(argv[2]));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
