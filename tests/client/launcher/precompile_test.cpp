// Leading headers are precompiled for sources that share them, and no result shows it.

#include <sys/inotify.h>
#include <unistd.h>

#include <catch2/catch.hpp>

#include "base/descriptor.hpp"
#include "base/text.hpp"
#include "tests/support/lab.hpp"
#include "tests/support/machine.hpp"
#include "toolchain/precompile/leading_headers.hpp"

namespace kiln::test {
namespace {

/// Builds modules as PyTensor does, each in a new directory, and all with the same leading lines.
struct Modules {
  /// The first is slow, and the next two have the headers precompiled and tried, if they can be.
  void begin(const std::string& lines) {
    leading = lines;
    REQUIRE(build("#define SLOW\n#include <regex>\n#include <future>\n" + kernel("0")).status == 0);
    for (const char* value : {"1", "-1"}) REQUIRE(build(kernel(value)).status == 0);
  }

  Ran build(const std::string& body, const std::string& variables = "") {
    write(directory(++count) + "/mod.cpp", leading + body);
    return build_again(variables);
  }

  [[nodiscard]] Ran build_again(const std::string& variables) const {
    return run(concat(variables,
                      " kiln g++ -shared -g -O1 -fPIC -Wall -DGIVEN -I$PWD/first -I$PWD/second -o ",
                      module(), ' ', directory(count), "/mod.cpp"));
  }

  /// Whether the last module, and what its build printed, are the same with nothing precompiled.
  [[nodiscard]] bool is_as_usual(const Ran& ran) const {
    const std::string bytes = ran.status == 0 ? read(module()) : "";
    const std::string other = concat("KILN_DIR=$PWD/other", count, " KILN_MAX_SIZE=100M");
    const Ran usual = build_again(other);
    must(other + " kiln stop");
    return usual == ran && (ran.status != 0 || read(module()) == bytes);
  }

  [[nodiscard]] std::string directory(int number) const { return lab.path(concat("tmp", number)); }
  [[nodiscard]] std::string module() const {
    return concat(directory(count), "/m", std::string(64, 'a'), ".so");
  }
  [[nodiscard]] std::string files(const std::string& pattern) const {
    return std::string(trim(run(concat("ls ", lab.dir(), "/store/precompiled/", pattern)).out));
  }

  const Lab lab;
  std::string leading;
  int count = 0;
};

/// Kiln itself opens a precompiled header once for a build, so a second time is the compiler's.
bool is_opened_by(const std::string& path, const std::function<void()>& action) {
  const Fd events(inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
  REQUIRE(inotify_add_watch(events.get(), path.c_str(), IN_OPEN | IN_CLOSE) >= 0);
  action();
  int opens = 0;
  for (inotify_event event{}; ::read(events.get(), &event, sizeof event) > 0;)
    opens += event.mask == IN_OPEN ? 1 : 0;
  return opens > 1;
}

TEST_CASE_METHOD(Modules, "later modules load precompiled headers, and depend on what those read") {
  write("second/outer.h", "#pragma once\n#include <inner.h>\ninline const char* own = __FILE__;\n");
  write("second/inner.h", "#define V 5\n");
  begin("// A module.\n#include <iostream>\n\n  #include \"outer.h\"\n");
  const std::string precompiled = files("*.gch");
  REQUIRE_FALSE(files("*.passed").empty());
  const std::string body = kernel("V + (own[0] == 0)");
  Ran ran{};
  CHECK(is_opened_by(precompiled, [&] { ran = build(body); }));
  CHECK(value_of(module()) == 5);
  CHECK(is_as_usual(ran));
  build(body);
  CHECK(lab.tally() == "compiles=4 hits=1");

  // Errors and damage come first, since a warning ends the precompiling.
  CHECK(is_as_usual(build("int inner = V V;\n")));
  write(directory(count + 1) + "/outer.h", "#define V 6\n#define own \"a\"\n");
  build(body);
  CHECK(value_of(module()) == 6);
  must("printf damage | dd conv=notrunc bs=1 seek=4000000 of=" + precompiled);
  CHECK(is_as_usual(build(kernel("V + 2"))));
  for (const char* changed : {"second/inner.h", "first/inner.h"}) {
    write(changed, concat("#define V ", count, '\n'));
    build(body);
    CHECK(value_of(module()) == count - 1);
  }
  REQUIRE(build(kernel("3")).status == 0);  // It tries the latest.
  CHECK(files("*.refused").empty());
  CHECK(is_as_usual(build("static int unused;\n" + body)));
  CHECK_FALSE(files("*.refused").empty());
  lab.stop_daemon();
  CHECK(files("").empty());
}

TEST_CASE_METHOD(Modules, "a precompiled header that its disk has changed is not loaded") {
  if (skip_without("mkfs.ext4") || skip_without_mounts()) return;
  const Mount disk = mount_disk_for_store(lab);
  write("first/a.h", "#pragma once\n#define V 123454321\n");
  begin("#include <a.h>\n");
  const std::string precompiled = files("*.gch");
  let_files_settle();
  REQUIRE(is_opened_by(precompiled, [&] { build(kernel("V")); }));

  must("sync -f " + precompiled);
  must(
      "for at in $(grep -abo 123454321 disk | cut -d: -f1); do "
      "printf 9 | dd of=disk bs=1 seek=$at conv=notrunc status=none; done");
  must("dd iflag=nocache count=0 if=" + precompiled + " && grep -q 923454321 " + precompiled);
  build(kernel("V + 1"));
  CHECK(value_of(module()) == 123454322);
}

TEST_CASE_METHOD(Modules, "headers are not precompiled where a later module could show it") {
  write("first/a.h", "#pragma once\n#include <stddef.h>\n");
  write("first/b.h", GENERATE("#pragma once\n#warning seen\n",
                              "#pragma once\ninline const char* base() { return __BASE_FILE__; }\n",
                              "#ifdef ONCE\n#define TWICE\n#endif\n#define ONCE\n",
                              "#pragma once\n#pragma GCC diagnostic warning \"-Wshadow\"\n",
                              "#pragma push_macro(\"TWICE\")\n", "#if __COUNTER__ > 9\n#endif\n"));
  begin("#include <a.h>\n#include <b.h>\n");
  CHECK(files("*.record").empty());
  CHECK(is_as_usual(build("int x;\nint g(int x) { return x; }\n#ifdef TWICE\n#error\n#endif\n")));
}

TEST_CASE_METHOD(Modules, "a macro that was defined before the headers, and not after, stays so") {
  const std::string name = GENERATE("GIVEN", "linux", "__STDC_ISO_10646__");
  const std::string header = GENERATE(
      "#undef NAME\n",
      "#undef NAME\n#pragma push_macro(\"NAME\")\n#define NAME 2\n#pragma pop_macro(\"NAME\")\n");
  write("first/a.h", "#pragma once\n" + replace_all(header, "NAME", name));
  begin("#include <a.h>\n");
  build(concat("#ifdef ", name, "\n#define V 1\n#else\n#define V 2\n#endif\n", kernel("V")));
  CHECK(value_of(module()) == 2);
}

TEST_CASE_METHOD(Modules, "precompiling past the limit on a file's size leaves no core file") {
  leading = "#include <iostream>\n";
  REQUIRE(build("#define SLOW\n#include <regex>\n#include <future>\n").status == 0);
  CHECK(build(kernel("1"), "ulimit -f 4000 && ulimit -c unlimited &&") == Ran{});
  CHECK_FALSE(files("*.refused").empty());
  CHECK(must("find . -name 'core*'").empty());
}

TEST_CASE_METHOD(Modules, "a copy of a precompiled header that has `#pragma once` is read too") {
  const std::string header =
      "#pragma once\n#ifdef NAME\nconst int NAME = 1;\n#undef NAME\n#endif\n";
  write("first/a.h", header);
  write("first/copy.h", header);
  must("touch -d yesterday first/copy.h");
  begin("#include <a.h>\n");
  REQUIRE_FALSE(files("*.passed").empty());
  build("#define NAME n\n#include <copy.h>\n#ifdef NAME\nconst int n = 2;\n#endif\n" + kernel("n"));
  CHECK(value_of(module()) == 1);
}

TEST_CASE("the library's source text has its leading headers precompiled too") {
  const Lab lab;
  const auto compile = [](const std::string& body) {
    return Client().compile({.source = "#include <iostream>\n" + body, .flags = {"-g"}});
  };
  REQUIRE(compile("#define SLOW\n#include <regex>\n#include <future>\n").ok());
  for (const char* value : {"1", "-1"}) REQUIRE(compile(kernel(value)).ok());
  const std::string precompiled(trim(must("ls " + lab.dir() + "/store/precompiled/*.gch")));
  CHECK(is_opened_by(precompiled, [&] { CHECK(value_of(compile(kernel("2"))) == 2); }));
  CHECK(lab.tally() == "compiles=4");
  CHECK(lab.stat("entries") == 4);
  CHECK(must("ls " + lab.temporary()).empty());
}

TEST_CASE("only whole, plain lines count as leading, and only pragmas that are undone are safe") {
  using Words = std::vector<std::string>;
  for (const char* other : {"#define A\n", "// \\\n", "/*\n", "#include <b> c\n", "#include B\n",
                            "#include <../b>\n", "// a\rint i;\n", "#include_next <b>\n"}) {
    CHECK(toolchain::leading_includes(concat("#include <a>\r\n", other, "#include <c>\n")) ==
          Words{"<a>"});
  }
  const auto is_safe = [](const std::string& pragmas) {
    return toolchain::is_safe_to_precompile(
        pragmas + "kiln_end_of_headers 4\n# 1 \"a.h\" 1\nkiln_end_of_headers 5\n",
        [](std::string_view) { return ""; });
  };
  CHECK(is_safe("#pragma pack(push, 1)\n#pragma pack(2)\n#pragma pack(pop)\n"));
  for (const char* pragma :
       {"pack(1)", "pack(push, 1)", "GCC visibility pop", "GCC optimize 3",
        "GCC diagnostic push\n#pragma GCC diagnostic error \"-Wall\"\n#pragma GCC diagnostic pop"})
    CHECK_FALSE(is_safe(concat("#pragma ", pragma, '\n')));
}

}  // namespace
}  // namespace kiln::test
