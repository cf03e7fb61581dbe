// Trees in different places share a result only when that is safe.

#include <catch2/catch.hpp>

#include "tests/support/lab.hpp"

namespace kiln::test {
namespace {

using Catch::Contains;

void write_tree(const std::string& tree, int value) {
  write(tree + "/k.cpp", "#include <v.h>\n" + kernel("V"));
  write(tree + "/inc/v.h", "#define V " + std::to_string(value) + "\n");
}

int build_in(const std::string& tree, const std::string& flags,
             const std::string& compiler = "g++") {
  must("cd '" + tree + "' && " + module_command(compiler, "\"$PWD/k.cpp\"", "k.so", flags));
  return value_of(tree + "/k.so");
}

TEST_CASE("trees that differ in a header get their own values, and an equal one hits", "[either]") {
  const auto [compiler, option] = GENERATE(table<std::string, std::string>(
      {{"g++", "-I"}, {"g++", "-isystem "}, {"clang++", "-I"}, {"clang++", "-isystem "}}));
  const auto [paths, debugging] =
      GENERATE(table<std::string, std::string>({{"auto", ""}, {"portable", "-g "}}));
  const Lab lab({{"paths", paths}});
  const std::string words = debugging + option + "\"$PWD/inc\"";
  write_tree("one", 1);
  write_tree("two", 2);
  write_tree("a third, odd=name", 1);
  CHECK(build_in("one", words, compiler) == 1);
  CHECK(build_in("two", words, compiler) == 2);
  must("mv one/k.so first.so && rm -r one");
  CHECK(build_in("a third, odd=name", words, compiler) == 1);
  CHECK(lab.tally() == "compiles=2 hits=1");
  CHECK(read("first.so").find(lab.path("")) == std::string::npos);
}

TEST_CASE("a wrapper's compiler, which may resolve symlinks, still gives each tree its own value") {
  const Lab lab({{"paths", "portable"}});
  write("wrapper", "#!/bin/sh\nexec g++ \"$@\"\n");
  for (const int value : {1, 2}) write_tree(std::to_string(value), value);
  for (const int value : {1, 2, 1}) {
    CHECK(build_in(std::to_string(value), "-isystem $PWD/inc", "../wrapper") == value);
  }
  CHECK(lab.tally() == "compiles=2 hits=1");
}

TEST_CASE("a header named by its absolute path is not mistaken for the caller's own copy",
          "[either]") {
  const Lab lab;
  for (const char* tree : {"one", "two"}) {
    write_tree(tree, 1);
    write(std::string(tree) + "/k.cpp",
          "#include \"" + lab.path("one/inc/v.h") + "\"\n" + kernel("V"));
  }
  CHECK(build_in("one", "-I$PWD/inc") == 1);
  write("one/inc/v.h", "#define V 2\n");
  CHECK(build_in("two", "-I$PWD/inc") == 2);
}

TEST_CASE("a header above an include directory is looked for above the caller's own", "[either]") {
  const Lab lab;
  for (const int value : {1, 2}) {
    const std::string tree = std::to_string(value);
    write_tree(tree, 0);
    write(tree + "/inc/v.h", "#include \"../up.h\"\n");
    write(tree + "/up.h", "#define V " + tree + "\n");
    CHECK(build_in(tree, "-isystem $PWD/inc") == value);
  }
}

TEST_CASE("an include directory that is another's twin in one tree only is not shared",
          "[either]") {
  const Lab lab;
  for (const std::string tree : {"twins", "copies"}) {
    write(tree + "/k.cpp", "enum { count = 0\n#include <v.h>\n};\n" + kernel("count"));
    write(tree + "/a/v.h", "+ 1\n#if __has_include_next(<v.h>)\n#include_next <v.h>\n#endif\n");
  }
  must("ln -s a twins/b && cp -r copies/a copies/b");
  CHECK(build_in("twins", "-Ia -Ib") == bare_value("twins/k.cpp -Itwins/a -Itwins/b"));
  CHECK(build_in("copies", "-Ia -Ib") == 2);
  CHECK(lab.tally() == "compiles=2");
}

TEST_CASE("an include directory that is also the working directory is told from a copy") {
  const Lab lab;
  const Variable search("CPLUS_INCLUDE_PATH", ":");
  for (const std::string tree : {"x", "y"}) {
    write(tree + "/k.cpp", "#include <v.h>\n" + kernel("V"));
    for (const char* name : {"/v.h", "/o/v.h"}) write(tree + name, "#define V 3\n");
    write(tree + "/b/v.h", "#define V 2\n");
  }
  must("cd x && kiln compile k.cpp -o k.so -- -Io -Ib");
  must(
      "cd y && kiln compile k.cpp -o k.so -- -I$PWD -Ib && g++ -shared k.cpp -I$PWD -Ib -o "
      "bare.so");
  CHECK(value_of("x/k.so") == 3);
  CHECK(value_of("y/k.so") == value_of("y/bare.so"));
}

TEST_CASE("a source that includes itself by __FILE__ builds") {
  const Lab lab({{"paths", GENERATE("auto", "portable")}});
  const std::string source =
      "#ifndef V\n#define V 5\n#include __FILE__\n#else\n" + kernel("V") + "#endif\n";
  write("tree/k.cpp", source);
  for (const char* compiler : {"g++", "clang++"}) CHECK(build_in("tree", "", compiler) == 5);
  CHECK(value_of(Client().compile({.source = source})) == 5);
}

TEST_CASE("a wrapper that uses its working directory sees the real one") {
  const std::string script = GENERATE("exec g++ -DV=$(basename $(pwd -P)) \"$@\"",
                                      "here=$PWD; cd /usr; exec g++ -include $here/inc/v.h \"$@\"");
  const Lab lab({{"paths", "portable"}});
  write("wrapper", "#!/bin/sh\n" + script + "\n");
  for (const int value : {1, 2}) {
    write_tree(std::to_string(value), value);
    write(std::to_string(value) + "/k.cpp", kernel("V"));
    CHECK(build_in(std::to_string(value), "", lab.path("wrapper")) == value);
  }
}

TEST_CASE("the caller's own path mapping is honoured") {
  const Lab lab;
  write("tree/k.cpp", kernel("sizeof __FILE__"));
  CHECK(build_in("tree", "-fmacro-prefix-map=$PWD=.") == sizeof "./k.cpp");
}

TEST_CASE("diagnostics name the caller's own paths, on a hit too") {
  const std::string compiler = GENERATE("g++", "clang++");
  const Lab lab;
  for (const std::string tree : {"one", "two"}) {
    write_tree(tree, 1);
    write(tree + "/inc/v.h", "#warning old\n#define V 1\n");
    const std::string include = "-I" + lab.path(tree) + "/inc/";
    const Result result =
        Client().compile({.file = tree + "/k.cpp", .flags = {include}, .compiler = compiler});
    CHECK(result.log() ==
          run(compiler + " -shared -fPIC " + tree + "/k.cpp " + include + " -o bare.so").err);
    CHECK_THAT(result.log(), Contains(lab.path(tree) + "/inc/v.h:1"));
  }
  CHECK(lab.tally() == "compiles=1 hits=1");
}

TEST_CASE("a library with no soname keeps the build in its directory", "[either]") {
  const Lab lab;
  for (const std::string tree : {"one", "two"}) {
    write(tree + "/k.cpp", "extern int dep;\n" + kernel("dep"));
    write(tree + "/dep.c", "int dep = 1;\n");
    must("cd " + tree + " && gcc -shared -fPIC dep.c -o libdep.so");
    CHECK(build_in(tree, "$PWD/libdep.so") == 1);
    CHECK_THAT(must("readelf -d " + tree + "/k.so"), Contains(lab.path(tree) + "/libdep.so"));
  }
  CHECK(build_in("two", "$PWD/libdep.so") == 1);
  CHECK(lab.tally() == "compiles=2 hits=1");
}

TEST_CASE("a path that changes behaviour stays in the key", "[either]") {
  const Lab lab;
  for (const std::string tree : {"one", "two", "one"}) {
    write_tree(tree, 1);
    CHECK(build_in(tree, "-I$PWD/inc -Wl,-rpath,$PWD/inc") == 1);
    CHECK_THAT(must("readelf -d " + tree + "/k.so"), Contains(lab.path(tree) + "/inc"));
  }
  CHECK(lab.tally() == "compiles=2 hits=1");
}

TEST_CASE("with exact paths the output is the bare compiler's, byte for byte") {
  const Lab lab({{"paths", "exact"}});
  for (const std::string tree : {"one", "two"}) {
    write_tree(tree, 1);
    build_in(tree, "-g -I$PWD/inc");
    must("cd " + tree +
         " && g++ -shared -fPIC $PWD/k.cpp -g -I$PWD/inc -o bare.so && cmp k.so bare.so");
  }
  CHECK(lab.tally() == "compiles=2");
}

TEST_CASE("a compiler that refuses the path-mapping options still builds") {
  const Lab lab;
  write("old",
        "#!/bin/sh\nfor word; do case $word in -ffile-prefix-map*)\n"
        "echo \"error: unrecognized option $word\" >&2; exit 1;; esac; done\nexec g++ \"$@\"\n");
  for (int i = 0; i < 2; ++i) {
    CHECK(value_of(Client().compile({.source = kernel("8"), .compiler = "./old"})) == 8);
  }
  CHECK(lab.tally() == "compiles=1 hits=1");
}

}  // namespace
}  // namespace kiln::test
