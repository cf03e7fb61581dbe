// By default a one-step build is the bare compiler's, and crosses directories only if they reach
// nothing in it.

#include <catch2/catch.hpp>

#include "base/text.hpp"
#include "tests/support/lab.hpp"

namespace kiln::test {
namespace {

/// The names differ in length, and the ignore list and the linker script match the second.
const std::vector<std::string> trees{"one", "vendor-tree"};

void write_tree(const std::string& tree, const std::string& source) {
  write(tree + "/src/k.cpp", "#include <v.h>\n" + source + '\n');
  write(tree + "/inc/v.h", "#define V 1\n");
}

/// Builds k.so in the tree with Kiln and without, and requires the same bytes and messages.
void require_bare_result(const std::string& tree, const std::string& command) {
  INFO(tree << ": " << command);
  const std::string there = "cd " + tree + " && ";
  const Ran bare = run(there + command + " -o k.so && mv k.so bare.so");
  REQUIRE(bare.status == 0);
  CHECK(run(there + "kiln " + command + " -o k.so") == bare);
  CHECK(run(there + "cmp k.so bare.so").status == 0);
}

TEST_CASE("a one-step build whose directory reaches nothing hits from another, byte for byte") {
  const std::string command = GENERATE(
      "g++ -O2 -Wall -shared -fPIC $PWD/src/k.cpp -I$PWD/inc",
      "g++ -O3 -std=c++20 -ffast-math -shared -fPIC ../${PWD##*/}/src/k.cpp -Iinc -Wl,-z,relro",
      "g++ -shared -fPIC $PWD/src/k.cpp -isystem $PWD/inc",
      "clang++ -O2 -shared -fPIC $PWD/src/k.cpp -isystem $PWD/inc");
  const Lab lab;
  for (const std::string& tree : trees) {
    write_tree(tree, "#include <vector>\n#warning beware\n" + kernel("std::vector<int>(V).size()"));
    require_bare_result(tree, command);
  }
  CHECK(lab.tally() == "compiles=1 hits=1");
  CHECK(lab.stat("redirects") == 0);
}

TEST_CASE("a directory that the source can see, in whatever way, stays in the key") {
  const std::string source =
      GENERATE(kernel("__FILE__[5]"), kernel("sizeof __FILE__"), kernel("sizeof __BASE_FILE__"),
               "#define PASTE(a, b) a##b\n" + kernel("sizeof PASTE(__FI, LE__)"),
               "#define QUOTE(x) #x\n#define TEXT(x) QUOTE(x)\n" + kernel("sizeof TEXT(__FILE__)"),
               "constexpr int n = __builtin_strlen(__builtin_FILE());\n" + kernel("n"),
               "#include <assert.h>\nint g(int x) { assert(x); return x; }\n" + kernel("1"));
  const std::string compiler = GENERATE("g++", "clang++");
  const Lab lab;
  for (const std::string& tree : {trees[0], trees[1], trees[1]}) {
    write_tree(tree, source);
    require_bare_result(tree, compiler + " -O2 -shared -fPIC $PWD/src/k.cpp -Iinc");
  }
  CHECK(lab.tally() == "compiles=2 hits=1");
}

TEST_CASE("a directory stays in the key if a pragma can lead to a branch that sees it") {
  const auto [pragma, macro] = GENERATE(table<std::string, std::string>(
      {{"#pragma GCC optimize(\"O2\")", "__OPTIMIZE__"},
       {"_Pragma(\"GCC optimize(\\\"Ofast\\\")\")", "__FAST_MATH__"},
       {"#pragma GCC target(\"avx2\")", "__AVX2__"}}));
  const Lab lab;
  for (const std::string& tree : trees) {
    write_tree(tree, concat(pragma, "\n#ifdef ", macro, "\nint size = sizeof __FILE__;\n#endif\n"));
    require_bare_result(tree, "gcc -shared -fPIC -xc $PWD/src/k.cpp -Iinc");
  }
  for (const std::string& tree : trees) {
    write_tree(tree, "#include <xmmintrin.h>\n");
    require_bare_result(tree, "gcc -shared -fPIC -xc $PWD/src/k.cpp -Iinc");
  }
  CHECK(lab.tally() == "compiles=3 hits=1");
}

TEST_CASE("the length of a name that Clang makes from a path stays right") {
  const Lab lab;
  for (const std::string& tree : trees) {
    write_tree(tree, "template <class T> int n(T) { return sizeof __PRETTY_FUNCTION__; }\n" +
                         kernel("n([] {})"));
    require_bare_result(tree, "clang++ -O2 -shared -fPIC $PWD/src/k.cpp -Iinc");
  }
}

TEST_CASE("an option or a script that uses paths keeps them in the key") {
  const std::string command = GENERATE(
      "g++ -g -frecord-gcc-switches", "g++ -fsanitize=undefined",
      "clang++ -fsanitize=undefined -fsanitize-trap=undefined -fsanitize-ignorelist=../skip.txt",
      "clang++ -funique-internal-linkage-names",
      "g++ -Wl,-z,noexecstack,-b,binary $PWD/dep.o -Wl,-b,elf64-x86-64",
      "g++ $PWD/dep.o ../script.ld");
  const Lab lab;
  write("skip.txt", "src:*vendor*\n");
  write("script.ld", "SECTIONS { .vendor : { *vendor*(.data) } }\n");
  for (const std::string& tree : trees) {
    write_tree(tree, "static int g(int x) { return x + V; }\n" + kernel("g(2)"));
    must("cd " + tree + " && echo 'int dep = 1;' | gcc -c -xc - -o dep.o");
    require_bare_result(tree, command + " -shared -fPIC $PWD/src/k.cpp -Iinc");
  }
  CHECK(lab.tally() == "compiles=2");
}

TEST_CASE("a relative __FILE__ leaves the working directory out of the key") {
  const Lab lab;
  for (const std::string& tree : trees) {
    write_tree(tree, kernel("sizeof __FILE__"));
    require_bare_result(tree, "g++ -shared -fPIC src/k.cpp -Iinc");
  }
  CHECK(lab.tally() == "compiles=1 hits=1");
  require_bare_result(trees[0], "g++ -shared -fPIC ./src/k.cpp -Iinc");
}

TEST_CASE("a system header has the name that the bare compiler gives it") {
  const Lab lab;
  write_tree("one", "#include <w.h>\n" + kernel("n"));
  write("system/w.h", "constexpr int n = sizeof __FILE__;\n");
  const Variable search("CPLUS_INCLUDE_PATH", lab.path("one/../system"));
  require_bare_result("one", "g++ -shared -fPIC $PWD/src/k.cpp -isystem $PWD/inc");
}

TEST_CASE("a file that NVRTC compiles keeps its path") {
  if (skip_without("nvcc")) return;
  const Lab lab;
  for (const std::string& tree : trees) {
    write(tree + "/k.cu", "__device__ int n = sizeof __FILE__;\n");
    const std::string file = lab.path(tree + "/k.cu");
    CHECK_THAT(must("kiln compile " + file + " --compiler nvrtc -o k.ptx && cat k.ptx"),
               Catch::Contains("n = " + std::to_string(file.size() + 1) + ';'));
  }
}

TEST_CASE("a wrapper sees its caller's directories as they were spelt") {
  const Lab lab;
  write("wrapper",
        "#!/bin/sh\ncase \"$*\" in *vendor*) W=2;; *) W=1;; esac\nexec g++ -DW=$W \"$@\"\n");
  for (const std::string& tree : trees) {
    write_tree(tree, kernel("W"));
    require_bare_result(tree, "../wrapper -shared -fPIC $PWD/src/k.cpp -Iinc");
  }
}

TEST_CASE("a source keeps its name, however random that looks") {
  const Lab lab({{"paths", GENERATE("auto", "portable")}});
  for (const std::string name : {"example01", "tmpa8f3kq_x"}) {
    write(name + ".c", "int main(void) { return 0; }\n");
    must("kiln gcc " + name + ".c -o k && readelf -sW k | grep ' " + name + ".c$'");
  }
}

TEST_CASE("a file given to the library keeps its path, and source text gets a fixed one") {
  const Lab lab;
  write("tree/k.cpp", kernel("sizeof __FILE__"));
  const std::string file = lab.path("tree/k.cpp");
  CHECK(value_of(Client().compile({.file = file})) == static_cast<int>(file.size()) + 1);
  CHECK(value_of(Client().compile({.source = read(file)})) == sizeof "/kiln/source/kernel.cpp");
}

TEST_CASE("a framework's generated module hits from another directory, with -g and assert") {
  const std::string hash(40, 'a');
  const auto [source, output] = GENERATE_COPY(table<std::string, std::string>(
      {{"tmpk3_x9/mod.cpp", "tmpk3_x9/m" + std::string(64, 'b') + ".so"},
       {"tmpk3_x9abc/cuda_utils.c", "tmpk3_x9abc/cuda_utils.cpython-312-x86_64-linux-gnu.so"},
       {"lazylinker_ext/mod.cpp", "lazylinker_ext/lazylinker_ext.so"},
       {"devito-jitcache-uid7/" + hash + ".c", "devito-jitcache-uid7/" + hash + ".so"}}));
  const Lab lab;
  for (const std::string& tree : trees) {
    write(tree + '/' + source, "#include <assert.h>\nint g(int x) { assert(x); return x; }\n");
    const std::string command = "kiln g++ -g -shared -fPIC " + lab.path(tree + '/' + source);
    must(command + " -o " + lab.path(tree + '/' + output));
    must(command + " -o " + lab.path(tree) + "/own.so && grep -q " + tree + ' ' + tree + "/own.so");
  }
  CHECK(lab.tally() == "compiles=3 hits=1");
}

TEST_CASE("under nvcc, a directory stays in the key if a macro or a symbol's name has it") {
  if (skip_without("nvcc")) return;
  const auto [source, tally] = GENERATE(table<std::string, std::string>(
      {{"__global__ void k(int* x) { *x = V; }", "compiles=1 hits=1"},
       {"__global__ void k(int* x) { *x = sizeof __FILE__; }", "compiles=2"},
       {"namespace { __global__ void k() {} }\nvoid* address() { return (void*)k; }",
        "compiles=2"}}));
  const std::string step = GENERATE("-cubin", "-fatbin");
  const Lab lab;
  for (const std::string& tree : trees) {
    write_tree(tree, source);
    must("cd " + tree + " && mv src/k.cpp k.cu");
    const std::string command = "nvcc -arch=sm_90 " + step + " $PWD/k.cu -Iinc";
    step == "-cubin" ? require_bare_result(tree, command)
                     : void(must("cd " + tree + " && kiln " + command));
  }
  CHECK(lab.tally() == tally);
}

}  // namespace
}  // namespace kiln::test
