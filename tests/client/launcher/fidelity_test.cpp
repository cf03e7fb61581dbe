// A miss, a hit and the bare compiler leave the same files and say the same things.

#include <regex>

#include <catch2/catch.hpp>

#include "tests/support/lab.hpp"

namespace kiln::test {
namespace {

using Catch::Contains;

/// Runs `command` in a fresh copy of ./seed, always at the same path, with $K before the compiler.
/// Gives all that can be seen of it.
std::string observe(const std::string& launcher, const std::string& command) {
  must("rm -rf tree && cp -a seed tree && find tree -exec touch -h -d 2020-01-01 {} +");
  const Ran ran = run("cd tree; K=" + launcher + "; " + command);
  const std::string files = must(
      "cd tree && find . ! -type d -printf '%p %y %m %n %l\\n' | sort && "
      "find . -type f -newermt 2021-01-01 | sort && find . -type f -exec cksum {} + | sort -k3");
  static const std::regex temporary("/tmp/[^ :]*(cc|-)[0-9A-Za-z]{6}\\.o");
  return "status " + std::to_string(ran.status) + "\nout: " + ran.out +
         "\nerr: " + std::regex_replace(ran.err, temporary, "TEMPORARY") + '\n' + files;
}

/// Expects Kiln to match the bare compiler `times` times over.
void compare(const std::string& command, int times = 2) {
  INFO(command);
  const std::string bare = observe("", command);
  for (int i = 0; i < times; ++i) CHECK(observe("kiln", command) == bare);
}

void write_seed() {
  write("seed/src/k.c", "#include <v.h>\n#warning mind\nint f(void) { return V; }\n");
  write("seed/inc/v.h", "#define V 1\n");
  write("seed/main.c", "int main(void) { return 0; }\n");
  write("seed/bad.c", "#include <v.h>\nint x = y;\n");
  write("seed/unlinked.c", "int g(void);\nint main(void) { return g(); }\n");
  write("seed/options", "-Iinc -D 'NAME=a b'\n-c src/k.c -o \"from options.o\"\n");
  must("mkdir seed/out && cd seed && gcc -c main.c");
}

TEST_CASE("each kind of command is cached, and equals the bare compiler byte for byte") {
  const std::string compiler = GENERATE("gcc", "clang");
  const Lab lab({{"paths", "exact"}});
  write_seed();
  const std::vector<std::string> commands{
      "-c src/k.c -Iinc",
      "-g -O2 -c $PWD/src/k.c -I $PWD/inc -D NAME -o out/k.o",
      "-S src/k.c -Iinc",
      "-x c++ -c src/k.c -include inc/v.h -Iinc -oout/joined.o",
      "@options",
      "-g -shared -fPIC src/k.c -Iinc -o out/k.so",
      "main.c",
      "main.o -o out/linked -lm",
      "-Wl,main.o -o out/linked",
      "main.c src/k.c -Iinc -o out/both",
      "-c src/k.c -Iinc -MD",
      "-S src/k.c -Iinc -MMD -MP",
      "-c src/k.c -Iinc -MD -o 'out/a $b.o'",
      "-c src/k.c -Iinc -MD -MT one -MQ 'tw$o' -MF out/deps -o out/k.o",
      "-shared src/k.c -Iinc -MD -o out/k.so",
      "-c src/k.c -Iinc -o out/no-extension",
  };
  for (const std::string& words : commands) compare("umask 027; $K " + compiler + ' ' + words);
  CHECK(lab.tally() == "compiles=16 hits=16");
}

TEST_CASE("an output goes wherever its path leads, as the compiler would put it") {
  const std::string compiler = GENERATE("gcc", "clang");
  const Lab lab({{"paths", GENERATE("exact", "auto")}});
  write_seed();
  for (const char* words :
       {"-c main.c -o o", "-S main.c -o o", "main.o -o o", "-c main.c -MD -MF o"}) {
    for (const char* before :
         {":", "echo old > o", "echo old > o; chmod 600 o", ": > o; chmod 600 o",
          "echo old > t; ln t o", "echo old > t; ln -s t o", ": > t; ln -s t o", "ln -s t o",
          "ln -s /dev/null o"}) {
      compare(std::string(before) + "; $K " + compiler + ' ' + words);
    }
  }
  // Clang renames most outputs into place, and so is less often found writing through a symlink.
  CHECK(lab.tally() == (compiler == "gcc" ? "compiles=19 hits=25 uncached=28"
                                          : "compiles=24 hits=30 uncached=18"));
}

TEST_CASE("a failure leaves what the compiler's would, and hits once it has repeated") {
  const std::string compiler = GENERATE("gcc", "clang");
  const Lab lab;
  write_seed();
  for (const char* words : {"-c bad.c -Iinc -MD -o o", "-c bad.c -o o", "unlinked.c -o o"}) {
    compare("echo old > o; echo old > o.d; $K " + compiler + ' ' + words, 3);
  }
  CHECK(lab.tally() == "compiles=6 hits=3");
}

TEST_CASE("informational calls pass through exactly, and reach no daemon") {
  const Lab lab;
  write_seed();
  must("kiln shims shims gcc clang");
  for (const std::string call :
       {"gcc --version", "gcc -v", "gcc -dumpversion", "gcc -print-search-dirs", "gcc",
        "clang --version", "clang -print-resource-dir", "gcc --help"}) {
    CHECK(run("kiln " + call) == run(call));
    CHECK(run("PATH=$PWD/shims:$PATH; " + call) == run(call));
  }
  CHECK(run("test -e " + lab.dir()).status == 1);
}

void write_unusual_seed() {
  write_seed();
  write("seed/piped.c", "#include \"/dev/stdin\"\nint x = V;\n");
  write("seed/dated.c", "char* date = __DATE__;\n");
  write("seed/reader", "#!/bin/sh\nread -r flag\nexec gcc $flag \"$@\"\n");
  write("seed/tracker", "#!/bin/sh\nexec gcc -MMD -MF deps \"$@\"\n");
  write("seed/climber", "#!/bin/sh\ncat $(dirname $(dirname $4))/options && exec gcc \"$@\"\n");
  write("seed/aged.c", "#pragma GCC" + std::string(" dependency \"main.c\"\n"));
}

TEST_CASE("an unusual command is cached too") {
  const Lab lab;
  write_unusual_seed();
  const std::vector<std::string> commands{
      "$K gcc -x c -c - -o o < main.c",
      "echo 'int x;' | $K gcc -c -include /dev/stdin main.c -o o",
      "$K gcc -E main.c",
      "$K gcc -fprofile-use -w -c main.c",
      "$K gcc -x c-header inc/v.h -o v.gch && rm v.gch",
      "$K gcc -c main.c src/k.c -Iinc",
      "$K gcc -c main.c -Xpreprocessor -fstack-usage -o out/o.o",
      "$K clang -c main.c -g -grecord-command-line -o o",
      "$K ./tracker -c main.c -o o",
      "$K ./climber -c main.c -o out/o",
      "$K gcc -S main.c -o -",
      "$K gcc -fsyntax-only main.c",
      "SOURCE_DATE_EPOCH=1 $K gcc -c dated.c",
  };
  for (const std::string& command : commands) compare(command);
  CHECK(lab.tally() == "compiles=13 hits=13");
}

TEST_CASE("a mistaken command fails as it does without Kiln, even after a sound one was stored") {
  const Lab lab;
  write_seed();
  compare("$K gcc -c main.c -o out/o");
  for (const char* words : {"-c main.c -o missing/o", "-c main.c -o main.c", "-c main.c -o out",
                            "-c missing.c", "-c main.c -I"})
    compare(std::string("$K gcc ") + words, 3);
}

TEST_CASE("what cannot be cached is the bare compiler's work, under a counted reason") {
  const auto [command, reason] = GENERATE(table<std::string, std::string>({
      {"echo '#define V 1' | $K gcc -c piped.c", "reads standard input"},
      {"echo -DA | $K ./reader -c main.c -o o", "reads standard input"},
      {"$K gcc -c main.c -include /dev/fd/7 -o o 7< inc/v.h", "uses an inherited descriptor"},
      {"$K gcc -time -c main.c 2> /dev/null", "reports on its own run"},
      {"$K gcc -c aged.c", "reads the clock"},
      {"$K gcc -c dated.c && rm dated.o", "reads the clock"},
      {"mkfifo p; cat p > o & $K gcc -S main.c -o p; wait", "has an unusual output"},
  }));
  const Lab lab;
  write_unusual_seed();
  compare(command);
  INFO(command);
  CHECK(lab.tally() == "uncached=2");
  CHECK(lab.stat(reason) == 2);
  CHECK_THAT(why(), Catch::StartsWith("not cacheable: " + reason));
}

TEST_CASE("standard output that is full or closed early fails a command as it does the compiler") {
  const Lab lab;
  write("k.c", "#include <stdlib.h>\n#define A(x) x x x x x x x x x x\nA(A(A(A(A(int i;)))))\n");
  for (int round = 0; round < 2; ++round) {
    CHECK(run("kiln gcc -E k.c > /dev/full").status == 1);
    CHECK(run("bash -c 'set -o pipefail; kiln gcc -E k.c | head -c 1'").status != 0);
    CHECK(run("kiln gcc -E k.c") == run("gcc -E k.c"));
  }
}

TEST_CASE("diagnostics have colour on a terminal, and none in a pipe") {
  if (skip_without("script")) return;
  const std::string compiler = GENERATE("gcc", "clang");
  const Lab lab;
  write_seed();
  auto on_terminal = [&](const std::string& words) {
    return "TERM=xterm script -qec \"stty cols 40; $K " + compiler + ' ' + words + "\" /dev/null";
  };
  CHECK_THAT(observe("", on_terminal("-c src/k.c -Iinc")), Contains("\x1b["));
  compare(on_terminal("-c src/k.c -Iinc"));
  compare("$K " + compiler + " -c src/k.c -Iinc");
  CHECK(lab.tally() == "compiles=2 hits=2");
  // A build that prints nothing serves callers with and without a terminal.
  compare(on_terminal("-c main.c"), 1);
  compare("$K " + compiler + " -c main.c", 1);
  CHECK(lab.tally() == "compiles=3 hits=3");
}

TEST_CASE("a caller's own precompiled header is used, and traced") {
  const auto [compiler, use] = GENERATE(table<std::string, std::string>(
      {{"gcc", "-include inc/v.h"}, {"clang", "-include-pch inc/v.h.gch"}}));
  const Lab lab;
  write("k.c", "int f(void) { return V + W; }\n");
  write("inc/v.h", "#define V 1\n#include \"w.h\"\n");
  for (const int value : {1, 2}) {
    write("inc/w.h", "#define W " + std::to_string(value) + "\n");
    must("kiln " + compiler + " -fPIC -x c-header inc/v.h -o inc/v.h.gch");
    for (int i = 0; i < 2; ++i) {
      must("kiln " + compiler + " -shared -fPIC k.c -o k.so " + use);
      CHECK(value_of("k.so") == 1 + value);
    }
  }
  CHECK(lab.tally() == "compiles=4 hits=2");
  // GCC uses a stale one without a word, and Clang refuses it.
  must("touch -d 2020-01-01 inc/w.h");
  const std::string command = compiler + " -shared -fPIC k.c -o k.so " + use;
  CHECK(run("kiln " + command).status == run(command).status);
}

TEST_CASE("nvcc's steps are cached, with or without -o") {
  if (skip_without("nvcc")) return;
  const Lab lab;
  write("seed/src/k.cu", "__global__ void k(int* x) { *x = 1; }\n" + kernel("7"));
  const std::string targets =
      " -gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=[sm_90,compute_90]";
  compare("$K nvcc --cubin -arch sm_80 src/k.cu");
  compare("$K nvcc -ptx src/k.cu -o out.ptx");
  // These are not the same twice even from the bare compiler.
  for (int i = 0; i < 2; ++i) {
    must("cd seed && rm -f k.* && kiln nvcc -fatbin src/k.cu" + targets + " && test -s k.fatbin");
    must(
        "cd seed && kiln nvcc -dc src/k.cu -o k.dc.o && kiln nvcc -c -MD -Xcompiler -fPIC "
        "src/k.cu");
    must("cd seed && kiln nvcc -shared -Xcompiler -fPIC src/k.cu -o k.so");
    CHECK(value_of("seed/k.so") == 7);
  }
  CHECK(lab.tally() == "compiles=6 hits=6");
  must(
      "cd seed && nvcc -shared k.o -o linked.so && mv k.d ours.d && nvcc -c -MD -Xcompiler -fPIC "
      "src/k.cu && cmp k.d ours.d");
  CHECK(value_of("seed/linked.so") == 7);
}

TEST_CASE("nvcc gets the variables that change its code") {
  if (skip_without("nvcc")) return;
  const Lab lab;
  write("seed/k.cu", "__global__ void k(float* x) { x[0] = x[1] * x[2] + x[3]; }\n");
  compare("$K nvcc -cubin -arch sm_90 k.cu");
  compare("OCG_FLAGS=-O0 $K nvcc -cubin -arch sm_90 k.cu");
  CHECK(lab.stat("compiles") == 2);
}

}  // namespace
}  // namespace kiln::test
