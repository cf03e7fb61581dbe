// A traced program behaves as it does untraced, and its failures are classified by what happened.

#include <catch2/catch.hpp>

#include "tests/support/lab.hpp"

namespace kiln::test {
namespace {

using Catch::Contains;

/// Makes ./wrapper, a C program that compiles with V defined as what `value` returns.
void build_wrapper(const std::string& value) {
  write("wrapper.c", R"(#define _GNU_SOURCE
    #include <errno.h>
    #include <fcntl.h>
    #include <signal.h>
    #include <stdio.h>
    #include <sys/epoll.h>
    #include <sys/ptrace.h>
    #include <sys/stat.h>
    #include <sys/time.h>
    #include <sys/wait.h>
    #include <unistd.h>
    static void handle(int number) {}
    static int value(void) {)" +
                         value + R"(}
    int main(int count, char** words) {
      char option[32];
      char* command[64] = {"g++", option};
      sprintf(option, "-DV=%d", value());
      for (int i = 1; i < count; ++i) command[i + 1] = words[i];
      return execvp("g++", command);
    })");
  must("gcc wrapper.c -o wrapper");
  write("k.cpp", kernel("V"));
}

int launched_value() {
  must("kiln ./wrapper -shared -fPIC k.cpp -o k.so");
  return value_of("k.so");
}

TEST_CASE("a signal fails no traced call that it would not fail untraced") {
  const Lab lab({{"tracer", GENERATE("seccomp", "ptrace")}});
  build_wrapper(R"(
    struct sigaction action = {.sa_handler = handle};
    struct itimerval often = {{0, 200}, {0, 200}}, never = {0};
    struct stat status;
    int failures = 0;
    sigaction(SIGALRM, &action, 0);
    setitimer(ITIMER_REAL, &often, 0);
    for (int i = 0; i < 1500; ++i) {
      failures += stat("/usr/include/stdio.h", &status) != 0;
      failures += close(open("/dev/null", O_RDONLY)) != 0;
    }
    setitimer(ITIMER_REAL, &never, 0);
    return failures;)");
  CHECK(launched_value() == 0);
  CHECK(launched_value() == 0);
  CHECK(lab.tally() == "compiles=1 hits=1");
}

TEST_CASE("a shell wrapper with children in the background finds the files that exist") {
  const Lab lab;
  write("k.cpp", kernel("V"));
  write("wrapper",
        "#!/bin/sh\n: $ROUND\nV=0\nfor j in $(seq 300); do\n  [ -f /usr/include/stdio.h ] || "
        "V=$((V + 1))\n"
        "  [ $((j % 3)) = 0 ] && { /bin/true & }\ndone\nwait\nexec g++ -DV=$V \"$@\"\n");
  for (int i = 0; i < 3; ++i) {
    const Variable fresh("ROUND", std::to_string(i));
    CHECK(launched_value() == 0);
  }
  CHECK(lab.tally() == "compiles=3");
}

TEST_CASE("a signal still interrupts a traced call that waits by itself") {
  const Lab lab;
  must("mkfifo pipe");
  build_wrapper(R"(
    struct sigaction action = {.sa_handler = handle};
    sigaction(SIGALRM, &action, 0);
    ualarm(100000, 100000);
    const int error = open("pipe", O_RDONLY) < 0 ? errno : 0;
    ualarm(0, 0);
    return error;)");
  CHECK(launched_value() == EINTR);
}

#if defined(__x86_64__)
TEST_CASE("a signal that is ignored interrupts no traced call, and one that is handled does") {
  const Lab lab({{"tracer", GENERATE("seccomp", "ptrace")}});
  build_wrapper(R"(
    struct epoll_event event;
    int errors = 0;
    for (int handled = 0; handled < 2; ++handled) {
      if (handled) signal(SIGCHLD, handle);
      if (fork() == 0) usleep(100000), _exit(0);
      errors = 10 * errors + (epoll_wait(epoll_create(1), &event, 1, handled ? 60000 : 500) < 0);
    }
    return errors;)");
  CHECK(launched_value() == 1);
}
#endif

TEST_CASE("a traced process that is stopped stays so until it is continued") {
  const Lab lab({{"tracer", GENERATE("seccomp", "ptrace")}});
  build_wrapper(R"(
    int status = 0;
    pid_t child = fork();
    if (child == 0) raise(SIGSTOP), _exit(7);
    waitpid(child, &status, WUNTRACED);
    usleep(100000);
    if (!WIFSTOPPED(status) || waitpid(child, &status, WNOHANG) != 0) return 0;
    kill(child, SIGCONT);
    waitpid(child, &status, 0);
    return WEXITSTATUS(status);)");
  CHECK(launched_value() == 7);
}

TEST_CASE("a compiler that traces its own child runs untraced") {
  const Lab lab;
  build_wrapper(R"(
    int status = 0;
    if (fork() == 0) _exit(ptrace(PTRACE_TRACEME, 0, 0, 0) == 0 ? 5 : 6);
    wait(&status);
    return WEXITSTATUS(status);)");
  CHECK(launched_value() == 5);
  const Result result = Client().compile({.source = kernel("V"), .compiler = "./wrapper"});
  CHECK(value_of(result) == 5);
  CHECK(result.reason().starts_with("cannot be traced"));
  CHECK(lab.tally() == "uncached=2");
}

TEST_CASE("a wrapper that reads random numbers or the machine's load is not cached") {
  const std::string file =
      GENERATE("/dev/urandom", "/proc/meminfo", "/proc/sys/kernel/random/uuid");
  const Lab lab;
  write("k.cpp", kernel("1"));
  write("wrapper",
        "#!/bin/sh\nexec g++ -DSEED=$(head -c 64 " + file + " | cksum | cut -c1-5) \"$@\"\n");
  for (int i = 0; i < 2; ++i) launched_value();
  CHECK(lab.stat("reads a special file") == 2);
}

TEST_CASE("a wrapper that goes on after one of its processes was killed is not cached") {
  const Lab lab;
  write("k.cpp", kernel("V + 0"));
  write("wrapper", "#!/bin/sh\nexec g++ -DV=$(sh -c 'kill -KILL $$; echo 4') \"$@\"\n");
  CHECK(launched_value() == 0);
  CHECK(lab.stat("one of its processes was killed") == 1);
}

TEST_CASE("a failure is not taken for a crash because of the words in its source") {
  const std::string source = GENERATE(
      "bool isNullTerminated() { return missing; }",
      "void Killed(), Aborted();\nint main() { Killed(); Aborted(); }", "#include \"Killed\"",
      "#include \"Segmentation fault out of memory\"",
      "#error fatal error: cannot write: No space left on device",
      "#error internal compiler error: Argument list too long",
      "template <class T> void Terminated() { static_assert(sizeof(T) == 0, \"Bus error\"); }\n"
      "int main() { Terminated<int>(); }",
      "asm(\".error \\\"out of memory\\\"\");");
  const std::string compiler = GENERATE("g++", "clang++");
  const Lab lab;
  write("k.cpp", source + '\n');
  const Ran first = run("kiln " + compiler + " k.cpp");
  CHECK(first.status == 1);
  for (int i = 0; i < 2; ++i) CHECK(run("kiln " + compiler + " k.cpp").status == 1);
  CHECK(lab.tally() == "compiles=2 hits=1");
}

TEST_CASE("a crash that the compiler reports as an error, in any words, is not stored") {
  const Lab lab;
  build_wrapper("signal(SIGSEGV, _exit); return *(volatile int*)0;");
  for (int i = 0; i < 3; ++i) {
    CHECK_THAT(Client().compile({.source = kernel("1"), .compiler = "./wrapper"}).error(),
               Contains("the compiler crashed"));
  }
  CHECK(lab.tally() == "compiles=3");
}

}  // namespace
}  // namespace kiln::test
