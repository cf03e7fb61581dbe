// Old kernels lack system calls, and containers refuse them.

#include <catch2/catch.hpp>

#include "base/text.hpp"
#include "tests/support/machine.hpp"

namespace kiln::test {
namespace {

using Catch::Contains;
using Catch::EndsWith;
using Catch::StartsWith;

/// The start of a command that runs under these rules of tests/support/refuse.c.
std::string refusing(const std::string& rules) {
  must("test -e refuse || cc " KILN_SOURCE_DIR "/tests/support/refuse.c -o refuse");
  return "./refuse " + rules + " -- ";
}

/// "STATE|DETAIL|REMEDY" for one of the checks of `kiln doctor`, with only the one compiler.
std::string diagnose(const std::string& prefix, const std::string& check) {
  must("mkdir -p tools && for t in c++ as ld kiln; do ln -sf $(command -v $t) tools; done");
  return pick(
      concat(prefix, " env PATH=$PWD/tools kiln doctor --json; :"),
      "*next((c['state'], c['detail'], c['remedy']) for c in j['checks'] if c['name'] == '" +
          check + "'), sep='|'");
}

/// While it lives, this process and its children see `value` for a setting in /proc/sys.
Mount pretend(const std::string& directory, const std::string& setting, const std::string& value) {
  write("sysctl/" + setting, value + '\n');
  must("chmod -R a+rX sysctl");
  return {"--bind sysctl", "/proc/sys/" + directory};
}

TEST_CASE("compilers and wrappers are cached on an old kernel, and where calls are refused") {
  const std::string rules = GENERATE("old-calls old-flags", "new-calls", "process_vm", "seccomp",
                                     "old-calls old-flags process_vm seccomp");
  INFO(rules);
  const Lab lab;
  const std::string prefix = refusing(rules);
  write("k.c", "#include \"v.h\"\nint f(void) { return V + W; }\n");
  write("plain", "#!/bin/sh\nexec gcc -DW=${TENS}0 \"$@\"\n");
  int job = 0;
  for (const int value : {1, 1, 2}) {
    write("v.h", concat("#define V ", value, '\n'));
    for (const char* compiler : {"gcc -DW=30", "./plain"}) {
      // A hit shows that the variables which were consulted are known too.
      must(concat("TENS=3 SLURM_JOB_ID=", ++job, ' ', prefix, "kiln ", compiler, " -c k.c"));
      must(concat("TENS=3 ", compiler, " -c k.c -o bare.o && cmp k.o bare.o"));
    }
  }
  CHECK(lab.tally() == "compiles=4 hits=2");
}

TEST_CASE("Kiln leaves a user's last processes to the compiler") {
  if (Machine::skip_if_impossible()) return;
  const Lab lab;
  const Variable path("PATH", open_to_all(lab));
  must("mkdir home && chown 61777 home");
  const auto limited = [](int processes, const std::string& command) {
    return concat("cd home && KILN_DIR=$PWD/kiln TMPDIR=$PWD setpriv --reuid=61777 --regid=61777 ",
                  "--clear-groups prlimit --nproc=", processes, ' ', command);
  };
  const auto counts = [&] {
    return pick(limited(200, "kiln stats"),
                "j['compiles'], j['hits'], j['uncached_reasons'], j['abandoned']");
  };
  write("home/k.c", "int f(void) { return V; }\n");
  const std::string build = "gcc -shared k.c -o k.so -DV=";

  // The compiler needs three, and there is no daemon yet.
  for (int processes = 3; processes <= 16; ++processes) {
    CHECK(run(limited(processes, "kiln " + build + '1')) == run(limited(3, build + '1')));
    must(limited(processes, "unshare --map-root-user kiln " + build + '1'));
    must(limited(processes, "kiln run -- " + build + '1'));
  }
  CHECK(run(limited(4, "kiln compile k.c -o k.so --compiler gcc -- -DV=1")).status == 0);
  CHECK_THAT(run(limited(16, "kiln stats")).err,
             Contains("this user is within 32 processes of ulimit -u, which is 16"));
  CHECK(pick(limited(16, "kiln doctor --json; :"), "[c['remedy'] for c in j['checks']]") ==
        "['Raise that limit, or end some processes']");

  // A daemon that gets only some of its threads exits.
  for (int threads = 1; threads <= 5; ++threads) {
    const auto daemon = run("timeout 20 sh -c '" + limited(threads, "kilnd") + '\'');
    CHECK(daemon.status == 1);
    CHECK_THAT(daemon.err, Contains("cannot start a thread"));
  }

  // With a daemon, hits go on, and misses are not traced.
  must(limited(64, "kiln " + build + '1'));
  const int least = 3 + std::stoi(must("ps --no-headers -L -u 61777 | wc -l"));
  for (int processes = least; processes < least + 5; ++processes) {
    must(limited(processes, "kiln " + build + '1'));
    must(limited(processes, "kiln " + build + '2'));
  }
  CHECK(counts() == "1 5 {'cannot be traced': 5} 0");
  must(limited(200, "kiln " + build + '2'));
  CHECK(counts() == "2 5 {'cannot be traced': 5} 0");
  must(limited(200, "kiln stop"));
}

TEST_CASE("a build whose memory cannot be read at all works, and is not cached") {
  const Lab lab;
  const std::string prefix = refusing("process_vm proc-mem");
  write("k.cpp", kernel("7"));
  for (int i = 0; i < 2; ++i) must(prefix + "kiln g++ -shared -fPIC k.cpp -o k.so");
  CHECK(value_of("k.so") == 7);
  CHECK(lab.stat("cannot be traced") == 2);
  CHECK_THAT(diagnose(prefix, "tracing"),
             StartsWith("problem|") && Contains("refuses process_vm_readv, and /proc/PID/mem"));
}

#if defined(__x86_64__)
TEST_CASE("a 32-bit call from a 64-bit wrapper is not taken for the native call of that number") {
  const Lab lab({{"tracer", GENERATE("seccomp", "ptrace")}});
  write("wrapper.c", R"(#include <unistd.h>
    int main(int count, char** words) {
      long result = 20;  // getpid
      if (count > 1) __asm__ volatile("int $0x80" : "+a"(result) : : "r8", "r9", "r10", "r11");
      words[0] = "g++";
      return execvp("g++", words);
    })");
  write("k.cpp", kernel("1"));
  must("cc wrapper.c -o wrapper");
  if (run("./wrapper --version").status != 0) return skip("this kernel takes no 32-bit calls");
  must("kiln ./wrapper -c k.cpp");
  CHECK(lab.stat("cannot be traced") == 1);
}
#endif

TEST_CASE("with no pidfd, a build that cannot be traced still meets its time limit") {
  const Lab lab({{"time_limit", "200ms"}});
  const std::string prefix = refusing(GENERATE("old-calls", "new-calls"));
  const Gate gate;
  write("k.cpp", kernel("1"));
  must(
      "mkdir bare && cp -r $BUILD_DIR/bin $BUILD_DIR/libexec bare && rm "
      "bare/libexec/kiln/kiln-run");
  const Ran ran =
      run("timeout 20 " + prefix + "bare/bin/kiln compile k.cpp -o k.so --compiler ./gated");
  CHECK(ran.status == 1);
  CHECK_THAT(ran.err, Contains("time limit"));
}

TEST_CASE("the sandbox shares builds on an old kernel that refuses process_vm_readv") {
  if (Machine::skip_if_impossible()) return;
  Machine machine("", false);
  // Not old-calls, since a bubblewrap that was built for a newer kernel may need them.
  machine.start(refusing("old-flags process_vm"));
  for (const int user : {1, 2}) {
    machine.write(user, "k.cpp", kernel("22"));
    must(machine.as(user, "kiln g++ -shared -fPIC k.cpp -o k.so"));
    CHECK(value_of(machine.home(user) + "/k.so") == 22);
  }
  INFO(machine.log());
  CHECK(machine.lab.tally() == "compiles=1 hits=1");
}

TEST_CASE("doctor names what refuses each part of tracing") {
  const Lab lab;
  std::ignore = lab.daemon();
  CHECK(diagnose(refusing("old-calls old-flags"), "tracing") == "ok|by seccomp|");
  CHECK(diagnose(refusing("process_vm"), "tracing") ==
        "ok|by seccomp; memory is read through /proc, since a seccomp profile refuses "
        "process_vm_readv|");
  CHECK_THAT(diagnose(refusing("seccomp"), "tracing"),
             StartsWith("warning|") && Contains("a seccomp profile refuses seccomp|Allow seccomp"));
  CHECK_THAT(diagnose("KILN_TRACER=seccomp " + refusing("seccomp"), "tracing"),
             StartsWith("problem|") && EndsWith("refuses seccomp|Set tracer to auto"));
  CHECK_THAT(diagnose(refusing("ptrace"), "tracing"),
             StartsWith("problem|") && Contains("a seccomp profile refuses ptrace|Allow ptrace"));
  CHECK_THAT(diagnose(refusing("attach"), "tracing"), Contains("ptrace is refused|Have SELinux"));

  write("k.cpp", kernel("1"));
  must(refusing("ptrace") + "kiln g++ -c k.cpp");
  CHECK_THAT(why(), Contains("a seccomp profile refuses ptrace"));

  if (skip_without_mounts()) return;
  const Mount yama = pretend("kernel", "yama/ptrace_scope", "3");
  CHECK_THAT(diagnose(refusing("attach"), "tracing"),
             Contains("Yama refuses ptrace, since kernel.yama.ptrace_scope is 3|"));
}

TEST_CASE("doctor names what refuses the sandbox its user namespace") {
  if (Machine::skip_if_impossible() || skip_without_mounts()) return;
  Machine machine("", false);
  machine.start(refusing("userns"));
  CHECK_THAT(diagnose("", "sandbox"),
             StartsWith("problem|") && Contains("a seccomp profile refuses user namespaces"));
  machine.stop();

  write("broken/bwrap", "#!/bin/sh\necho 'bwrap: Creating new namespace failed' >&2\n");
  must("chmod -R a+rX broken");
  const Mount limit = pretend("user", "max_user_namespaces", "0");
  machine.start("env PATH=$PWD/broken:$PATH");
  CHECK_THAT(diagnose("", "sandbox"), Contains("user.max_user_namespaces is 0"));
}

}  // namespace
}  // namespace kiln::test
