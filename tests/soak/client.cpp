// One client of the soak: `soak-client KIND SEED`, in a directory of its own.
//
// It asks for results without end, checks each, and prints a line for it: the way that it was
// served, or "killed" if the launcher itself was. At a wrong value or any other failure it says so,
// and exits. The kind `new-witness` builds a few results that never change, and `witness` asks for
// them without building any.

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <ctime>
#include <map>
#include <random>

#include <kiln/client.hpp>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/memory.hpp"
#include "base/process.hpp"

namespace kiln {
namespace {

/// A result depends on its number, which is in its key, and on the version in include/v.h.
struct Question {
  int number;
  int version;

  [[nodiscard]] std::string source() const {
    return concat("#include <v.h>\nint f(void) { return ", number, " * 10 + V; }\n");
  }
  void require(bool is_right, std::string_view what) const {
    if (!is_right) fail("result ", number, " with V=", version, " has a wrong ", what);
  }
  void require_value(int value) const { require(value == number * 10 + version, "value"); }
};

std::string name_of(Origin origin) {
  return origin == Origin::hit ? "hit" : origin == Origin::uncached ? "uncached" : "miss";
}

Module load(const Result& result) {
  if (!result) fail("a build failed: ", result.error());
  return result.load();
}

std::string ask_library(const Client& client, Question question) {
  const Result result = client.compile({.source = question.source(),
                                        .flags = {"-nostdlib", "-pipe", "-Iinclude"},
                                        .language = Language::c});
  question.require_value(load(result).function<int()>("f")());
  return name_of(result.origin());
}

std::string ask_combined(const Client& client, Question question) {
  std::vector<Request> requests;
  for (int n = question.number; n < question.number + 3; ++n) {
    requests.push_back(
        {.source = detail::combinable(concat("extern \"C\" int f", n, "() { return ", n, "; }")),
         .flags = {"-nostdlib", "-pipe"}});
  }
  std::vector<std::string> lines;
  for (int n = question.number; const Result& result : client.compile_all(requests)) {
    question.require(load(result).function<int()>(concat('f', n))() == n, "combined module");
    lines.push_back(name_of(result.origin()));
    ++n;
  }
  return join(lines, "\n");
}

/// The store compresses one output, and cannot compress the other.
NamedBytes outputs_for(int number, const std::string& header) {
  NamedBytes outputs;
  std::mt19937 random(number);
  for (int i = 0; i < 1000; ++i) outputs["text"] += concat(number, header);
  for (int i = 0; i < 1000; ++i) outputs["noise"] += bytes_of(random());
  return outputs;
}

Action action_for(int number) { return {.kind = "soak", .key = {{"number", concat(number)}}}; }

std::string ask_lookup(const Client& client, Question question) {
  Lookup lookup = client.look_up(action_for(question.number));
  if (lookup.found()) {
    question.require(lookup.outputs() == outputs_for(question.number, read_file("include/v.h")),
                     "output");
  } else {
    lookup.depends_on("include/v.h");
    usleep(20'000);  // As long as a small compile.
    lookup.publish(outputs_for(question.number, read_file("include/v.h")));
  }
  return name_of(lookup.origin());
}

/// False if the launcher was killed.
bool launch(const std::string& source, std::string_view options) {
  replace_file("k.c", source, 0600);
  std::vector<std::string> words{"kiln", "cc", "-pipe", "k.c"};
  for (const std::string_view option : split(options, " ")) words.emplace_back(option);
  const Fd errors = make_memory_file("errors");
  const int status = Child({.program = find_own_program("bin/kiln"),
                            .arguments = words,
                            .descriptors = {-1, -1, errors.get()}})
                         .wait();
  if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) return false;
  if (status != 0) fail("a build failed with status ", status, ": ", read_all(errors.reopen()));
  return true;
}

/// The header's path is absolute, so that the user's own daemon watches it.
std::string ask_launcher(const Client& /*client*/, Question question) {
  const std::string options =
      concat("-I", absolute_path("include"), " -shared -fPIC -nostdlib -o k.so");
  if (!launch(question.source(), options)) return "killed";
  const std::unique_ptr<void, int (*)(void*)> module(dlopen("./k.so", RTLD_NOW), dlclose);
  if (!module) fail("a result does not load: ", dlerror());
  question.require_value(reinterpret_cast<int (*)()>(dlsym(module.get(), "f"))());
  return "launched";
}

std::string ask_with_side_files(const Client& /*client*/, Question question) {
  for (const char* old : {"k.o", "k.d", "k.su", "k.dwo"}) unlink(old);
  const std::string source =
      concat("#include <v.h>\n#define JOIN(a, b) a##b\n#define NAME(a, b) JOIN(a, b)\nvoid NAME(f_",
             question.number, "_, V)(void) {}\n");
  if (!launch(source, "-Iinclude -c -MD -fstack-usage -g -gsplit-dwarf -o k.o")) return "killed";
  const std::string name = concat("f_", question.number, '_', question.version);
  for (const char* file : {"k.o", "k.su", "k.dwo"})
    question.require(contains(read_file(file), name), file);
  question.require(contains(read_file("k.d"), "include/v.h"), "k.d");
  return "launched";
}

std::string ask_with_slow_headers(const Client& client, Question question) {
  const Result result = client.compile(
      {.source = concat(
           "#include <v.h>\n#include <future>\n#include <regex>\nextern \"C\" int f() { return ",
           question.number, " * 10 + V; }\n"),
       .flags = {"-Iinclude"}});
  question.require_value(load(result).function<int()>("f")());
  return name_of(result.origin());
}

std::string ask_nvrtc(const Client& client, Question question) {
  if (access("include/slow.h", F_OK) != 0) {
    std::string text = "#pragma once\n";
    for (int i = 0; i < 15'000; ++i) text += concat("struct Padding", i, " { int a, b; };\n");
    replace_file("include/slow.h", text, 0600);
  }
  const Result result = client.compile(
      {.source = concat("#include <v.h>\n#include <slow.h>\n__global__ void k(int* x) { *x = ",
                        question.number, " * 10 + V; }\n"),
       .flags = {"-Iinclude"},
       .compiler = "nvrtc",
       .arch = "sm_90",
       .format = Format::ptx});
  if (!result) fail("a build failed: ", result.error());
  const std::string_view ptx(reinterpret_cast<const char*>(result.bytes().data()),
                             result.bytes().size());
  question.require(contains(ptx, concat(", ", question.number * 10 + question.version, ';')),
                   "PTX");
  return name_of(result.origin());
}

/// The object is too large to pass through memory, so the daemon reads the caller's own file.
std::string ask_for_large_object(const Client& /*client*/, Question question) {
  sleep(2);
  const std::string source =
      concat("#include <v.h>\nstruct { char padding[65 << 20]; int end[3]; } large = {{1}, {-1, ",
             question.number, ", V}};\n");
  if (!launch(source, "-Iinclude -c -o k.o")) return "killed";
  const std::array end{-1, question.number, question.version};
  question.require(contains(read_file("k.o"), bytes_of(end)), "large object");
  return "launched";
}

void write_header(int version) {
  make_directories("include");
  replace_file("include/v.h", concat("#pragma once\n#define V ", version, '\n'), 0600);
}

void witness(bool builds) {
  const Client client;
  constexpr int version = 7'777'777;  // So long that no other result has the same report.
  write_header(version);
  for (int number = -1; number >= -10; --number) {
    const bool asks = builds || client.look_up(action_for(number)).found();
    write_all(1, (asks ? ask_lookup(client, {number, version}) : "absent") + '\n');
  }
}

using Ask = std::string (*)(const Client&, Question);

void soak(Ask ask, unsigned seed) {
  std::mt19937 random(seed);
  std::geometric_distribution<int> popular(0.35);
  const Client client;
  // A header stays watched only once it is too old to be read on each check.
  const time_t least_seconds = ask == ask_launcher ? 5 : 0;
  time_t written = 0;
  for (int step = 0, version = 0;; ++step) {
    if (step % 200 == 0 && time(nullptr) >= written + least_seconds) {
      write_header(version = random() % 2);
      written = time(nullptr);
    }
    const int number = step % 500 == 0 ? random() % 1'000'000 : popular(random);
    write_all(1, ask(client, {number, version}) + '\n');
  }
}

/// Each result is new, and is asked for twice. The header lasts long enough to be precompiled.
void soak_slowly(Ask ask, unsigned seed) {
  std::mt19937 random(seed);
  const Client client;
  for (int step = 0, version = 0;; ++step) {
    if (step % 8 == 0) write_header(version = 1 - version);
    const int number = 1'000'000 + random() % 1'000'000;
    for (int turn = 0; turn < 2; ++turn) write_all(1, ask(client, {number, version}) + '\n');
    sleep(1);
  }
}

}  // namespace
}  // namespace kiln

int main(int argc, char** argv) try {
  using namespace kiln;
  if (argc != 3) fail("usage: soak-client KIND SEED");
  const std::map<std::string, Ask> slow_kinds{{"slow-headers", ask_with_slow_headers},
                                              {"nvrtc", ask_nvrtc},
                                              {"large", ask_for_large_object}};
  const std::map<std::string, Ask> kinds{{"library", ask_library},
                                         {"combined", ask_combined},
                                         {"lookup", ask_lookup},
                                         {"launcher", ask_launcher},
                                         {"side-files", ask_with_side_files}};
  const std::string kind = argv[1];
  if (kind.ends_with("witness")) {
    witness(kind == "new-witness");
  } else if (slow_kinds.contains(kind)) {
    soak_slowly(slow_kinds.at(kind), std::stoul(argv[2]));
  } else {
    soak(kinds.at(kind), std::stoul(argv[2]));
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
