// Users of a system daemon share what its sandbox builds.

#include <catch2/catch.hpp>

#include "base/text.hpp"
#include "tests/daemon/raw_client.hpp"

namespace kiln::test {
namespace {

using Catch::Contains;

const std::string library = "kiln compile k.cpp -o k.so -- ";
const std::string launcher = "kiln g++ -shared -fPIC k.cpp -o k.so ";

/// A header and a library in a directory of the user's own, as in a virtual environment.
std::string install_package(const Machine& machine, int user, int value) {
  const std::string root = concat(machine.home(user), "/env", user, std::string(user % 3, 'x'));
  const std::string own = root.substr(machine.home(user).size() + 1);
  machine.write(user, own + "/include/package/all.h",
                "#include \"value.h\"\nextern \"C\" int offset();\n");
  machine.write(user, own + "/include/package/value.h", concat("#define V ", value, '\n'));
  machine.write(user, own + "/lib/offset.c", "int offset(void) { return 100; }\n");
  machine.write(
      user, "k.cpp",
      "#include <cassert>\n#include <package/all.h>\n" + kernel("assert(V), V + offset()"));
  must(machine.as(
      user, concat("cd ", own, "/lib && cc -c -fPIC offset.c && ar rcD liboffset.a offset.o")));
  return concat("-O2 -I", root, "/include -L", root, "/lib -loffset");
}

TEST_CASE("users with closed homes share a module, and each owns theirs under their umask") {
  if (Machine::skip_if_impossible()) return;
  const std::string command = GENERATE(library, launcher);
  const Machine machine;
  for (const auto& [user, mask] : {std::pair(1, "077"), std::pair(2, "002")}) {
    machine.write(user, "k.cpp", kernel("22"));
    CHECK(run(machine.as(user, concat("umask ", mask, "; ", command))) == Ran{0, "", ""});
    CHECK(value_of(machine.home(user) + "/k.so") == 22);
    CHECK(must(machine.as(user, "stat -c '%u %a' k.so")) ==
          concat(Machine::uid(user), user == 1 ? " 700\n" : " 775\n"));
  }
  CHECK(machine.lab.tally() == "compiles=1 hits=1");
}

TEST_CASE("eight users with the same package in their own directories cause one compile") {
  if (Machine::skip_if_impossible()) return;
  const std::string command = GENERATE(library, launcher);
  const Machine machine("jobs = 4");
  std::vector<std::string> commands;
  for (int user = 1; user <= 8; ++user)
    commands.push_back(machine.as(user, command + install_package(machine, user, 8)));
  std::vector<Process> builds(commands.begin(), commands.end());
  for (Process& build : builds) CHECK(build.wait() == Ran{0, "", ""});
  for (int user = 1; user <= 8; ++user) CHECK(value_of(machine.home(user) + "/k.so") == 108);
  CHECK(machine.lab.stat("compiles") == 1);
  CHECK(machine.lab.stat("sandboxed") == 1);
  CHECK(machine.lab.stat("hits") + machine.lab.stat("joined") == 7);

  // From then on each user's own key leads straight to it, with no program run and nothing sent.
  machine.reload("sandbox = false");
  must("rm prefix/libexec/kiln/kiln-run homes/*/k.so");
  for (const std::string& again : commands) must(again);
  CHECK(machine.lab.stat("hits") + machine.lab.stat("joined") == 15);
}

TEST_CASE("users whose packages differ each get their own value, before and after an edit") {
  if (Machine::skip_if_impossible()) return;
  const Machine machine;
  for (const auto& [user, value] : {std::pair(1, 1), {2, 2}, {3, 1}, {1, 2}, {2, 3}}) {
    must(machine.as(user, launcher + install_package(machine, user, value)));
    CHECK(value_of(machine.home(user) + "/k.so") == 100 + value);
  }
  CHECK(machine.lab.tally() == "compiles=3 hits=2");
}

TEST_CASE("a shared result is what the bare compiler gives, however the inputs lie") {
  if (Machine::skip_if_impossible()) return;
  const std::string once =
      "printf '#pragma once\\n+1\\n' > a/v.h; echo '#include \"a/v.h\"\n#include \"b/v.h\"' > "
      "w.h; ";
  const std::vector<std::array<std::string, 4>> layouts{
      {"above its directory", "echo '#include \"../../b/v.h\"' > a/c/w.h; echo 1 > b/v.h", "g++",
       "-Ia/c"},
      {"one directory twice", "ln -s a same; echo '#include_next <w.h>' > a/w.h; echo 2 > b/w.h",
       "g++", "-Ia -Isame -Ib"},
      {"twins of one age", once + "cp -p a/v.h b", "g++", "-I."},
      {"twins of two ages", once + "cp a/v.h b; touch -d 2020-01-01 b/v.h", "g++", "-I."},
      {"hard links", once + "ln a/v.h b", "clang++", "-I."},
      {"a system directory of its own", "echo 5 > a/w.h", "g++", "-isystem $PWD/a"},
      {"a forced header and a depfile", "echo X > a/w.h; echo '#define X 6' > b/x.h", "clang++",
       "-Ia -include $PWD/b/x.h -MD -MF k.d"},
      {"one directory by two routes", "echo '#include <c/v.h>' > a/w.h; echo 3 > a/c/v.h",
       "clang++", "-Ia -Ia/c"},
      {"parallel link-time optimisation", "echo 4 > w.h", "g++", "-I. -O2 -flto=auto"},
      {"a linker script", "echo 8 > w.h; echo '{ global: f; local: *; };' > a/exports", "g++",
       "-I. -Wl,--version-script=a/exports"},
      {"a library behind symlinks",
       "echo 9 > w.h; cc -shared -xc /dev/null -Wl,-soname,libm.so.6 -o b/libd.so.1; ln -s "
       "../b/libd.so.1 a/libd.so",
       "g++", "-I. -La -ld"},
  };
  const Machine machine;
  int count = 0;
  for (const auto& [name, set_up, compiler, flags] : layouts) {
    INFO(name);
    ++count;
    const std::string words = concat(compiler, " -shared -fPIC k.cpp ", flags, " -o k.so");
    const char* paths = contains(flags, "-flto") ? "KILN_PATHS=portable" : "";
    for (const int user : {1, 2}) {
      const std::string tree = concat("tree", count, '/');
      machine.write(user, tree + "k.cpp", kernel(concat(count, " * 10 + (\n#include <w.h>\n)")));
      auto within = [&](const std::string& command) {
        return machine.as(user, concat("cd ", tree, "; ", command));
      };
      must(within("set -e; mkdir -p a/c b; " + set_up));
      const Ran bare = run(within(words + " && cat *.d 2>/dev/null; mv k.so bare.so"));
      REQUIRE(bare.status == 0);
      CHECK(run(within(concat("rm -f k.d; ", paths, " kiln ", words,
                              " && cat *.d 2>/dev/null; test -e k.so"))) == bare);
      const std::string folder = concat(machine.home(user), '/', tree);
      CHECK(value_of(folder + "k.so") == value_of(folder + "bare.so"));
    }
    INFO(machine.log());
    REQUIRE(machine.lab.tally() == concat("compiles=", count, " hits=", count));
  }
}

TEST_CASE("a source is shared however it names its headers, the system's or its own") {
  if (Machine::skip_if_impossible()) return;
  const Machine machine;
  int count = 0;
  for (const std::string& lines :
       {std::string("#include <climits>\n#define V 5\n"),
        concat("#include <", machine.home(1), "/v.h>\n"),
        std::string("#define H \"v.h\"\n#include H\n"),
        std::string("#include <climits>\n#if __has_include(\"v.h\")\n#define V 5\n#endif\n")}) {
    INFO(lines);
    machine.write(1, "v.h", "#define V 5\n");
    machine.write(1, "k.cpp", lines + kernel("V"));
    must(machine.as(1, launcher + "-I/usr/include/linux/.."));
    CHECK(value_of(machine.home(1) + "/k.so") == 5);
    CHECK(machine.lab.stat("sandboxed") == ++count);
    CHECK(machine.lab.stat("unshared") == 0);
  }
}

TEST_CASE("a precompiled header of the user's own is sent, and used") {
  if (Machine::skip_if_impossible()) return;
  const Machine machine;
  machine.write(1, "k.cpp", kernel("X"));
  must(machine.as(1, "echo '#define X 7' > x.h; g++ -fPIC x.h; echo '#define X 8' > x.h; " +
                         launcher + "-include x.h"));
  CHECK(value_of(machine.home(1) + "/k.so") == 7);
  CHECK(machine.lab.stat("sandboxed") == 1);
  CHECK(machine.lab.tally() == "compiles=1");
}

TEST_CASE("an exact build is sandboxed at its real paths, where others can reach them") {
  if (Machine::skip_if_impossible()) return;
  const Machine machine;
  write("project/k.cpp", "#include \"v.h\"\n" + kernel("V"));
  write("project/v.h", "#define V sizeof __FILE__\n");
  must("chmod -R a+rX project");
  for (const int user : {1, 2}) {
    const std::string words = "g++ -g -c $PWD/k.cpp -MD -MT k.o -MF ~/k.d -o ~/k.o";
    const std::string show = " && cat ~/k.d && sha256sum < ~/k.o && rm ~/k.[do]";
    const std::string enter = "cd " + machine.lab.path("project") + " && ";
    CHECK(must(machine.as(user, concat(enter, "kiln ", words, show))) ==
          must(machine.as(user, concat(enter, words, show))));
  }
  CHECK(machine.lab.tally() == "compiles=1 hits=1");

  machine.write(1, "k.cpp", kernel("1"));
  must(machine.as(1, "KILN_PATHS=exact kiln g++ -c k.cpp"));
  CHECK(machine.stat(1, "has exact paths in a private directory") == 1);
}

TEST_CASE("users share an object with its side files and debugging information, from their homes") {
  if (Machine::skip_if_impossible()) return;
  const Machine machine;
  const std::string compiler = GENERATE("gcc", "clang");
  const std::string words =
      compiler + " -g -Wall -fstack-usage -MD -I$PWD/inc -c $PWD/src/k.c -o out/k.o";
  const std::string show = " && cat out/k.su out/k.d && objdump -dl out/k.o && rm out/*";
  for (const int user : {1, 2}) {
    machine.write(user, "inc/v.h", "#define V 3\n");
    machine.write(user, "src/k.c", "#include <v.h>\nint f(void) { int spare; return V; }\n");
    const Ran bare = run(machine.as(user, concat("mkdir out && ", words, show)));
    CHECK_THAT(bare.out, Catch::Contains(machine.home(user) + "/src/k.c:2"));
    CHECK(run(machine.as(user, concat("kiln ", words, show))) == bare);
  }
  INFO(machine.log());
  CHECK(machine.lab.tally() == "compiles=1 hits=1");
  CHECK(machine.lab.stat("sandboxed") == 1);
}

/// Has two users build the same things on two empty stores, and compares the results. `redirects`
/// of the commands turn out to need their real paths, and are then built by the caller.
void check_reproducible(const std::vector<std::string>& commands, const std::string& file,
                        const std::string& source, int redirects = 0) {
  Machine machine("", false);
  write("project/" + file, source);
  must("chmod -R a+rwX project");
  std::vector<std::string> digests;
  for (const int user : {1, 2}) {
    must(concat("rm -rf ", machine.store(), "; touch -d '", user, " days ago' project/*"));
    machine.start();
    std::string& all = digests.emplace_back();
    for (const std::string& command : commands) {
      all += must(machine.as(user, concat("cd ../../project && kiln ", command,
                                          " -o out && sha256sum < out && rm out")));
    }
    INFO(machine.log());
    CHECK(machine.lab.stat("sandboxed") == std::ssize(commands) + redirects);
    CHECK(machine.lab.stat("redirects") == redirects);
    CHECK(machine.lab.stat("unshared") == redirects);
    machine.stop();
  }
  CHECK(digests[0] == digests[1]);
}

TEST_CASE("sandboxed output is the same to the bit, whoever asks and whenever") {
  if (Machine::skip_if_impossible()) return;
  check_reproducible({"g++ -g -O2 -flto -c k.cpp", "g++ -g -O2 -flto -shared -fPIC k.cpp",
                      "clang++ -g -shared -fPIC k.cpp"},
                     "k.cpp",
                     "#include <cassert>\nnamespace { struct A { A() { assert(this); } } a; }\n");
}

TEST_CASE("the sandboxed output of nvcc and NVRTC is the same to the bit") {
  if (skip_without("nvcc") || Machine::skip_if_impossible()) return;
  check_reproducible(
      {"nvcc -shared -Xcompiler -fPIC k.cu", "nvcc -cubin -lineinfo k.cu", "nvcc -dc k.cu",
       "compile k.cu --compiler nvrtc --arch sm_80"},
      "k.cu",
      "namespace { __device__ int z; }\ntemplate <class T> __global__ void k(T* p) { *p = z; }\n"
      "template __global__ void k(int*);\n",
      2);
}

TEST_CASE("two objects from one CUDA source still link, though every sandbox has the same pids") {
  if (skip_without("nvcc") || Machine::skip_if_impossible()) return;
  const Machine machine;
  machine.write(1, "k.cu",
                "template <class T> __global__ void k(T* p) { *p = 1; }\ntemplate __global__ void "
                "k(ELEMENT*);\n");
  must(machine.as(
      1, "chmod 755 .; for t in int float; do kiln nvcc -dc -DELEMENT=$t k.cu -o $t.o; done"));
  CHECK(machine.lab.stat("sandboxed") == 2);
  CHECK(run(machine.as(1, "nvcc -dlink int.o float.o -o both.o")).status == 0);
}

TEST_CASE("NVRTC's builds are shared, with their headers and lowered names") {
  if (skip_without("nvcc") || Machine::skip_if_impossible()) return;
  if (skip_if_sanitized("a shared trace of NVRTC's process, where it makes a folder")) return;
  const Machine machine;
  for (const int user : {1, 2}) {
    machine.write(user, concat("include", user, "/v.h"), "#define V 3\n");
    machine.write(user, "k.cu",
                  "#include <v.h>\ntemplate <class T> __global__ void k(T* p) { *p = V; }\n");
    CHECK(must(machine.as(user, concat("kiln compile k.cu -o k.cubin --compiler nvrtc --arch sm_80 "
                                       "--name 'k<int>' -- -Iinclude",
                                       user))) == "_Z1kIiEvPT_\n");
  }
  CHECK(machine.lab.tally() == "compiles=1 hits=1");
}

TEST_CASE("a compiler outside the roots is run by its caller, until the administrator adds them") {
  if (Machine::skip_if_impossible()) return;
  const Machine machine;
  must("mkdir -p conda/bin conda/lib && cp /usr/bin/gcc conda/bin && ln -s /usr/lib/gcc conda/lib");
  must("ln -s /usr/libexec conda");  // Debian's GCC has kept cc1 there since version 13.
  auto build = [&](const std::string& value) {
    for (const int user : {1, 2}) {
      machine.write(user, "k.c", "int f(void) { return " + value + "; }\n");
      must(machine.as(user,
                      "kiln " + machine.lab.path("conda/bin/gcc") + " -shared -fPIC k.c -o k.so"));
      CHECK(value_of(machine.home(user) + "/k.so") == std::stoi(value));
    }
  };
  build("1");
  CHECK(machine.lab.tally() == "compiles=2");
  CHECK(machine.lab.stat("uses a compiler or tool outside the toolchain roots") == 2);
  machine.reload("toolchain_roots = ['" + machine.lab.path("conda") + "']");
  build("2");
  CHECK(machine.lab.tally() == "compiles=3 hits=1");
}

TEST_CASE("what fails in the sandbox is built by its caller, as the bare compiler would") {
  if (Machine::skip_if_impossible()) return;
  const Machine machine("sandbox_file_size = '1M'");
  struct Case {
    std::string source;
    std::string reason;
  };
  const std::string failed = "fails in the sandbox, or meets its limits";
  const auto [source, reason] = GENERATE_COPY(
      Case{"int f() { return undeclared; }\n", failed},
      Case{"#include \"missing.h\"\n", "fails to preprocess"},
      Case{"asm(\".data; .incbin \\\"data\\\"\");\n", failed},  // No preprocessor reads that.
      Case{"char large[2 << 20] = {1};\n", failed},
      Case{"#include \"large.h\"\n", "has inputs that are too large"});
  machine.write(1, "data", "bytes");
  machine.write(1, "large.h", std::string(2 << 20, '\n'));
  machine.write(1, "k.cpp", source);
  CHECK(run(machine.as(1, launcher)) == run(machine.as(1, launcher.substr(5))));
  CHECK(machine.lab.tally() == "compiles=1");
  CHECK(machine.stat(1, reason) == 1);
}

TEST_CASE("a result for which an input went unseen is refused by its trace") {
  if (Machine::skip_if_impossible()) return;
  const Machine machine;
  // Nothing in this text tells Kiln that it needs preprocessing.
  machine.write(
      1, "k.cpp",
      "#if __has_inc\\\nlude(\"v.h\")\n" + kernel("1") + "#else\n" + kernel("2") + "#endif\n");
  machine.write(1, "v.h", "");
  must(machine.as(1, launcher));
  CHECK(value_of(machine.home(1) + "/k.so") == 1);
  CHECK(machine.stat(1, "sees other files or another terminal than the sandbox") == 1);
}

TEST_CASE("a shared result that cannot fit its callers is not built again for each of them") {
  if (Machine::skip_if_impossible()) return;
  const Machine machine;
  for (const int user : {1, 2, 3}) {
    machine.write(user, "k.cpp", "#warning in colour\n");
    CHECK_THAT(must(machine.as(user, "TERM=xterm script -qec '" + launcher + "' /dev/null")),
               Contains("\033[01"));
  }
  CHECK(machine.lab.stat("sandboxed") == 1);
  CHECK(machine.lab.tally() == "compiles=4");
}

TEST_CASE("a path that only begins like a toolchain root is not taken for one") {
  if (Machine::skip_if_impossible()) return;
  const Machine machine;
  write("conda-data/v.h", "");
  must("mkdir conda && chmod -R a+rX conda conda-data");
  machine.reload("toolchain_roots = ['" + machine.lab.path("conda") + "']");
  for (const int user : {1, 2, 3}) {
    // Spelt so that the caller does not find the header to send, and the sandbox lacks it.
    machine.write(user, "k.cpp",
                  concat("#define PASTE(a, b) a##b\n#if PASTE(__has_inc, lude)(\"",
                         machine.lab.path("conda-data/v.h"), "\")\n", kernel("1"), "#endif\n"));
    must(machine.as(user, launcher));
    CHECK(value_of(machine.home(user) + "/k.so") == 1);
  }
  CHECK(machine.lab.stat("sandboxed") == 1);
}

TEST_CASE("requests that come back from the sandbox can still be served by each other") {
  if (Machine::skip_if_impossible()) return;
  const Machine machine("jobs = 1");
  for (const auto& [tree, value] : {std::pair("a", 1), {"b", 2}, {"c", 2}, {"d", 2}}) {
    machine.write(1, concat(tree, "/k.cpp"),
                  "#include \"v.h\"\nasm(\".data; .incbin \\\"data\\\"; .text\");\n" + kernel("V"));
    machine.write(1, concat(tree, "/v.h"), concat("#define V ", value));
    machine.write(1, concat(tree, "/data"), "bytes");
  }
  must(machine.as(1, "(cd a; timeout 60 " + launcher +
                         ") & sleep 0.02; for t in b c d; do (cd $t; timeout 60 " + launcher +
                         ") & done; wait"));
  for (const char* tree : {"b", "c", "d"})
    CHECK(value_of(concat(machine.home(1), '/', tree, "/k.so")) == 2);
}

TEST_CASE("a caller's own time limit holds in the sandbox too") {
  if (Machine::skip_if_impossible()) return;
  const Machine machine;
  machine.write(
      1, "k.cpp",
      "constexpr long f() { long s = 0; for (;;) s ^= 1; return s; }\nstatic_assert(f());\n");
  const Ran ran =
      run(machine.as(1, "KILN_TIME_LIMIT=300ms " + launcher +
                            "-fconstexpr-loop-limit=2000000000 -fconstexpr-ops-limit=99999999999"));
  CHECK(ran == Ran{1, "", "kiln: the compiler ran past the time limit: 300 ms\n"});
  CHECK_THAT(machine.log(),
             Contains("meets its limits: the compiler ran past the time limit 300 ms"));
}

TEST_CASE("a daemon whose sandbox cannot run says why and how to mend it, and still serves") {
  if (Machine::skip_if_impossible()) return;
  Machine machine("", false);
  write("broken/bwrap",
        "#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2\nexit 1\n");
  must("chmod -R a+rX broken");
  machine.start("env PATH=$PWD/broken:$PATH");
  for (const std::string& report : {machine.log(), must(machine.as(1, "kiln stats"))}) {
    CHECK_THAT(report, Contains("off: bwrap: No permissions to create new namespace. Allow "
                                "unprivileged user namespaces"));
  }
  auto build_twice_each = [&](const std::string& value) {
    for (const int user : {1, 2, 1, 2}) {
      machine.write(user, "k.cpp", kernel(value));
      must(machine.as(user, launcher));
    }
  };
  build_twice_each("1");
  CHECK(machine.lab.tally() == "compiles=2 hits=2");
  must("rm broken/bwrap");
  machine.reload("");
  build_twice_each("2");
  CHECK(machine.lab.tally() == "compiles=3 hits=5");
}

TEST_CASE("a sandboxed build outlives the user who began it, and ends with the last who wants it") {
  if (Machine::skip_if_impossible()) return;
  Machine machine("", false);
  must("mkdir tools");
  const Gate gate("tools/gated", "echo done");
  must("chmod -R a+rX tools");
  machine.start("env KILN_TOOLCHAIN_ROOTS=$PWD/tools");
  std::array<std::optional<RawClient>, 2> users;
  for (const int user : {1, 2}) {
    RawClient& speaker = users[user - 1].emplace(machine, user);
    speaker.ask(1, "k");
    REQUIRE(speaker.next_message() == "lease 1");
    speaker.share(1, "k", script_job(machine.lab.path("tools/gated")));
    gate.wait_for_waiters(1);
  }
  machine.lab.wait_for("waiting", 1);
  const pid_t compiler = gate.wait_for_waiters(1).front();
  users[0].reset();
  machine.lab.wait_for("waiting", 0);
  CHECK(is_running(compiler));
  if (GENERATE(true, false)) {
    gate.open();
    CHECK(users[1]->next_message() == "built 1: done\n");
    CHECK(machine.lab.tally() == "compiles=1");
  } else {
    users[1].reset();
    wait_until("the compiler has ended", [&] { return !is_running(compiler); });
    CHECK(machine.lab.stat("running") == 0);
    CHECK(machine.lab.stat("abandoned") == 1);
  }
}

}  // namespace
}  // namespace kiln::test
