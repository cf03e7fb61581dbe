// The NVRTC that stays between a client's compiles, and its precompiled headers.

#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include <catch2/catch.hpp>

#include "base/descriptor.hpp"
#include "base/files.hpp"
#include "base/process_table.hpp"
#include "base/text.hpp"
#include "tests/support/lab.hpp"

namespace kiln::test {
namespace {

/// Declarations that take NVRTC long enough for it to precompile them.
std::string slow_declarations() {
  std::string text;
  for (int i = 0; i < 15'000; ++i) text += concat("struct Padding", i, " { int a, b; };\n");
  return text;
}

std::string storing(const std::string& value, const std::string& before = "") {
  return concat("#include \"v.h\"\n", before,
                "\nextern \"C\" __global__ void k(int* x) { *x = ", value, "; }\n");
}

/// A client whose every NVRTC result is compared with a fresh NVRTC's.
class Caller {
 public:
  explicit Caller(const Lab& lab) : lab_(lab) {}

  Result compile(const std::string& source) {
    Result result = client_.compile(request_for(source));
    wait_until_idle();
    write("bare.cu", source);
    const Ran bare = run(concat(
        "$BUILD_DIR/libexec/kiln/kiln-run --nvrtc ", arguments_of_process(nvrtc()).at(2),
        " -arch=sm_90 ", join(flags, " "), " --program-name=kernel.cu bare.cu -o bare.cubin"));
    REQUIRE(static_cast<bool>(result) == (bare.status == 0));
    CHECK(result.log() == bare.err);
    if (!result) return result;
    const std::string bytes(reinterpret_cast<const char*>(result.bytes().data()),
                            result.bytes().size());
    CHECK((bytes == read("bare.cubin")));
    return result;
  }

  /// After this, the resident has precompiled v.h or has refused to.
  void compile_two() {
    for (const char* value : {"101", "102"}) REQUIRE(compile(storing(value)));
  }

  [[nodiscard]] Request request_for(const std::string& source) const {
    return {.source = source, .flags = flags, .compiler = "nvrtc", .arch = "sm_90"};
  }

  /// The newest process that has NVRTC loaded for this lab, or zero.
  [[nodiscard]] pid_t nvrtc() const {
    pid_t found = 0;
    for (const ProcessStatus& process : all_processes()) {
      if (contains(join(arguments_of_process(process.id), " "), "--serve-nvrtc") &&
          variable_of_process(process.id, "TMPDIR").value_or("").starts_with(lab_.temporary()))
        found = process.id;
    }
    return found;
  }

  [[nodiscard]] pid_t resident() const { return process_status(nvrtc()).value().parent; }

  [[nodiscard]] int headers() const {
    const std::string folder = concat("/proc/", resident(), "/fd/");
    return static_cast<int>(std::ranges::count_if(names_in(folder), [&](const std::string& name) {
      return contains(link_target(folder + name).value_or(""), ".pch");
    }));
  }

  const Client& client() { return client_; }

  std::vector<std::string> flags{"-Inear", "-Ifar"};

 private:
  /// An idle resident has sent a frame with a digest, which is still in this process's socket.
  static void wait_until_idle() {
    wait_until("the resident is idle", [] {
      return std::ranges::any_of(names_in("/proc/self/fd"), [](const std::string& name) {
        int bytes = 0;
        return link_target("/proc/self/fd/" + name).value_or("").starts_with("socket:") &&
               ioctl(std::stoi(name), FIONREAD, &bytes) == 0 && bytes == 8 + 64;
      });
    });
  }

  const Lab& lab_;
  Client client_;
};

TEST_CASE("one NVRTC builds a client's kernels, each with its own trace, and ends with it") {
  if (skip_without("nvcc")) return;
  const Lab lab;
  write("far/v.h", "#define V 1\n");
  const std::string plain = "extern \"C\" __global__ void k(int* x) { *x = 7; }\n";
  pid_t nvrtc = 0;
  pid_t resident = 0;
  {
    Caller caller(lab);
    caller.compile(storing("V"));
    nvrtc = caller.nvrtc();
    resident = caller.resident();
    caller.compile(plain);
    CHECK_THAT(caller.compile(storing("V", "#warning look")).log(), Catch::Contains("look"));
    CHECK_FALSE(caller.compile(storing("missing")).ok());
    write("far/v.h", "#define V 2\n");
    CHECK(caller.compile(storing("V")).origin() == Origin::compiled);
    CHECK(caller.compile(plain).origin() == Origin::hit);
    CHECK(caller.nvrtc() == nvrtc);
    CHECK(waitpid(-1, nullptr, WNOHANG) == -1);
    CHECK(names_in(lab.temporary()).empty());
  }
  wait_until("the resident ends", [&] { return !is_running(nvrtc) && !is_running(resident); });
  CHECK(lab.tally() == "compiles=5 hits=1");
}

TEST_CASE("a resident precompiles shared headers, which stay in each trace") {
  if (skip_without("nvcc")) return;
  const Lab lab;
  write("far/v.h", slow_declarations() + "#include \"w.h\"\n");
  write("far/w.h", "#define V 1\n");
  write("near/other.h", "");
  let_files_settle();
  Caller caller(lab);
  caller.compile(storing("V + 1"));
  CHECK(caller.headers() == 0);
  caller.compile(storing("V + 2"));
  REQUIRE(caller.headers() == 1);

  const Fd opens(inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
  inotify_add_watch(opens.get(), "far/v.h", IN_OPEN);
  Request named = caller.request_for(storing("V + 3", "template <class T> __global__ void t() {}"));
  named.names = {"t<int>"};
  CHECK(caller.client().compile(named).lowered_name("t<int>") == "_Z1tIiEvv");
  REQUIRE(caller.client().compile(caller.request_for(storing("V + 4"))));
  CHECK(caller.headers() == 1);
  inotify_event event{};
  CHECK(::read(opens.get(), &event, sizeof event) == -1);
  CHECK(caller.compile(storing("V + 4")).origin() == Origin::hit);

  const auto [path, text] =
      GENERATE(std::pair("far/w.h", "#define V 5\n"), std::pair("near/v.h", "#define V 6\n"),
               std::pair("far/w.h", "#error broken\n"));
  write(path, text);
  caller.compile(storing("V + 4"));
  CHECK(caller.headers() == 0);
  CHECK(lab.tally() == "compiles=5 hits=1");
}

TEST_CASE("a precompiled header changes neither NVRTC's output nor its messages") {
  if (skip_without("nvcc")) return;
  struct Case {
    const char* header;
    const char* before;
    const char* value;
    const char* headers;  ///< How many the resident has after two sources, and after this one.
  };
  const auto [header, before, value, headers] = GENERATE(
      Case{"#pragma pack(1)", "struct S { char a; int b; };", "sizeof(S)", "0 0"},
      Case{"#pragma pack(1)\n#pragma pack(push)\n#pragma pack()",
           "struct A;\n#pragma pack(pop)\nstruct S { char a; int b; };", "sizeof(S)", "1 1"},
      Case{"#warning old", "", "1", "0 0"},
      Case{"#pragma nv_exec_check_disable", "template <class T> __device__ void f() {}", "1",
           "1 1"},
      Case{"", "static __device__ int unused() { return 1; }", "1", "1 0"},
      Case{"#pragma nv_diag_error 177", "__device__ void f() { int unused; }", "1", "1 1"},
      Case{"constexpr char name[] = __BASE_FILE__;", "", "sizeof(name) + name[0]", "1 1"},
      Case{"template <class T> __device__ int h(T) { return 1; }\n"
           "template <class T> __device__ int k(T x, int) { return h(x); }\n"
           "struct S {};\ninline __device__ int g() { return k(S(), 0); }",
           "__device__ int h(S) { return 2; }", "g()", "1 1"});
  CAPTURE(header, before);
  const Lab lab;
  write("far/v.h", concat(slow_declarations(), header, '\n'));
  Caller caller(lab);
  caller.compile_two();
  const int after_two = caller.headers();
  caller.compile(storing(value, before));
  CHECK(concat(after_two, ' ', caller.headers()) == headers);
  CHECK(lab.stat("compiles") == 3);
}

TEST_CASE("a resident is not used once its caller has moved, or its NVRTC has been replaced") {
  if (skip_without("nvcc")) return;
  const Lab lab;
  write("far/v.h", slow_declarations() + "#define V 1\n");
  write("other/far/v.h", "#define V 2\n");
  const std::string installed = [&] {
    Caller finder(lab);
    finder.compile("__global__ void k() {}\n");
    return std::string(directory_name(arguments_of_process(finder.nvrtc()).at(2)));
  }();
  must(concat("mkdir -p cuda/lib && cp ", installed, "/libnvrtc.so.* ", installed,
              "/libnvrtc-builtins.so.* cuda/lib"));
  const Variable home("CUDA_HOME", lab.path("cuda"));
  Caller caller(lab);
  caller.compile_two();
  const pid_t first = caller.nvrtc();
  const std::string library = arguments_of_process(first).at(2);
  REQUIRE(library.starts_with(lab.path("cuda")));

  SECTION("moved") { std::filesystem::current_path("other"); }
  SECTION("replaced") {
    must(concat("(cat ", library, "; echo) >new && mv new ", library));
    REQUIRE(caller.client().compile(caller.request_for(storing("V + 1"))));
    wait_until("the resident ends", [&] { return !is_running(first); });
  }
  caller.compile(storing("V"));
  wait_until("the resident ends", [&] { return !is_running(first); });
}

TEST_CASE("source text with line information names the caller's directory, and is cached") {
  if (skip_without("nvcc")) return;
  const Lab lab;
  write("far/v.h", "#define V 1\n");
  Caller caller(lab);
  caller.flags = {"-I" + lab.path("far"), GENERATE("-lineinfo", "-G")};
  for (const char* value : {"V", "V + 1", "V"}) caller.compile(storing(value));
  CHECK(lab.tally() == "compiles=2 hits=1");
  std::filesystem::current_path("far");
  caller.compile(storing("V"));
  CHECK(lab.stat("redirects") == 0);
}

TEST_CASE("a resident that is killed or stopped fails no build") {
  if (skip_without("nvcc")) return;
  const Lab lab({{"stall_timeout", "400ms"}});
  write("far/v.h", "#define V 1\n");
  Caller caller(lab);
  caller.compile(storing("V"));
  const int number = GENERATE(SIGKILL, SIGSTOP);
  const pid_t victim = GENERATE(true, false) ? caller.resident() : caller.nvrtc();
  const pid_t resident = caller.resident();
  kill(victim, number);
  CHECK(caller.client().compile(caller.request_for(storing("V + 1"))));
  if (number == SIGSTOP && victim == resident) kill(victim, SIGCONT);
  wait_until("the resident ends", [&] { return !is_running(resident); });
  CHECK(caller.compile(storing("V + 2")).origin() == Origin::compiled);
}

TEST_CASE("a resident's compile ends at the time limit, and a child of fork has its own resident") {
  if (skip_without("nvcc")) return;
  const Lab lab({{"time_limit", "5s"}});
  write("far/v.h", "#define V 1\n");
  Caller caller(lab);
  caller.compile(storing("V"));
  const pid_t first = caller.nvrtc();
  const pid_t child = fork();
  if (child == 0) {
    const bool is_built =
        static_cast<bool>(caller.client().compile(caller.request_for(storing("2"))));
    _exit(is_built && caller.nvrtc() != first ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);

  // Each macro expands to two of the one before.
  std::string endless = "#define M0\n";
  for (int i = 1; i <= 60; ++i) endless += concat("#define M", i, " M", i - 1, " M", i - 1, '\n');
  CHECK_THAT(caller.client().compile(caller.request_for(endless + "M60\n")).error(),
             Catch::Contains("time limit"));
  wait_until("NVRTC ends", [&] { return !is_running(first); });
}

}  // namespace
}  // namespace kiln::test
