// How a hit's time and memory grow, from a job that is already large to one ten times its size.
//
// Each size is measured in a process of its own, on a daemon of its own. Memory is the sum of their
// peaks.

#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include <kiln/client.hpp>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "base/machine.hpp"
#include "base/process.hpp"
#include "base/socket.hpp"
#include "figure.hpp"
#include "memory.hpp"
#include "timing.hpp"

namespace kiln::bench {
namespace {

struct Job {
  std::vector<Request> requests;
  size_t connections = 1;
};

Request kernel(size_t number = 0) {
  return {.source = concat("int f(void) { return ", number, "; }\n"),
          .flags = {"-nostdlib", "-pipe"},
          .language = Language::c};
}

Job long_source(size_t megabytes) {
  Request request = kernel();
  while (request.source.size() < megabytes << 20) request.source += "// One more line.\n";
  return {{request}};
}

Job many_arguments(size_t count) {
  Request request = kernel();
  for (size_t i = 0; i < count; ++i)
    request.flags.push_back(concat(i % 10 == 0 ? "-Id" : "-DM", i));
  return {{request}};
}

Job nested_files(size_t depth) {
  for (size_t level = 0; level < depth; ++level) {
    std::string text = level + 1 < depth ? concat("@r", level + 1) : "";
    for (size_t i = 0; i < 100; ++i) text += concat(" -DM", level, '_', i);
    replace_file(concat('r', level), text, 0600);
  }
  Request request = kernel();
  request.flags.emplace_back("@r0");
  return {{request}};
}

/// The warnings come back in one message.
Job long_answer(size_t kilobytes) {
  Request request = kernel();
  request.flags.emplace_back("-fno-diagnostics-show-caret");
  for (size_t i = 0; i < kilobytes; ++i)
    request.source += "#warning " + std::string(1000, 'w') + '\n';
  return {{request}};
}

Job large_batch(size_t count) {
  Job job;
  for (size_t i = 0; i < count; ++i) job.requests.push_back(kernel(i));
  return job;
}

Job many_connections(size_t count) { return {{kernel()}, count}; }

struct Cost {
  double seconds;
  double megabytes;
};

Cost measure(const Job& job) {
  auto serve = [&](bool must_hit) {
    std::vector<Client> clients;
    while (clients.size() < job.connections) {
      for (const Result& result : clients.emplace_back().compile_all(job.requests)) {
        if (!result || (must_hit && result.origin() != Origin::hit))
          fail("a request was not a hit: ", result.error(), result.reason());
      }
    }
  };
  serve(false);
  sleep(3);  // Fresh files are checked in full.
  const double taken = race(1, 15, {[&] { serve(true); }}).front();
  const Fd socket = make_socket();
  connect_socket(socket, "socket");
  return {taken, megabytes_of(getpid(), "VmHWM") + megabytes_of(peer_of(socket).pid, "VmHWM")};
}

Cost measure_apart(Job (*make)(size_t), size_t size) {
  std::string directory = "/tmp/kiln-bench-XXXXXX";
  if (mkdtemp(directory.data()) == nullptr) fail_errno("cannot create ", directory);
  Pipe answer;
  if (fork() == 0) {
    setenv("KILN_DIR", directory.c_str(), 1);
    if (chdir(directory.c_str()) != 0) fail_errno("cannot enter ", directory);
    const Cost cost = measure(make(size));
    write_all(answer.writer.get(), {reinterpret_cast<const char*>(&cost), sizeof cost});
    _exit(0);
  }
  answer.writer = Fd();
  Cost cost{};
  const size_t count = read_all(answer.reader).copy(reinterpret_cast<char*>(&cost), sizeof cost);
  wait(nullptr);
  const std::string kiln = find_own_program("bin/kiln");
  Child({.program = kiln, .arguments = {kiln, "stop", "--dir", directory}}).wait();
  remove_tree(directory);
  if (count != sizeof cost) fail("a measurement failed");
  return cost;
}

void compare(const std::string& what, Job (*make)(size_t), size_t size) {
  const Cost usual = measure_apart(make, size);
  const Cost large = measure_apart(make, 10 * size);
  const std::string name = replace_all(what, "#", concat(10 * size));
  print({.kiln = {name, large.seconds}, .against = {"a tenth", usual.seconds}, .at_most = 10});
  print({.kiln = {name + ", memory", large.megabytes},
         .against = {"a tenth", usual.megabytes},
         .at_most = 10,
         .unit = "MB"});
}

}  // namespace
}  // namespace kiln::bench

int main() try {
  using namespace kiln::bench;
  kiln::raise_soft_limits();
  compare("hit on # MiB of source", long_source, 1);
  compare("hit with # arguments", many_arguments, 300);
  compare("hit with response files # deep", nested_files, 3);
  compare("hit with # kB of warnings", long_answer, 100);
  compare("batch of # hits", large_batch, 100);
  compare("# connections, with a hit on each", many_connections, 100);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench-growth: %s\n", error.what());
  return 1;
}
