// A private daemon among the jobs of a batch system, each with its own limits.

#include <sched.h>
#include <unistd.h>

#include <csignal>

#include <catch2/catch.hpp>

#include "base/machine.hpp"
#include "base/settings.hpp"
#include "base/text.hpp"
#include "daemon/core/scheduler.hpp"
#include "tests/support/lab.hpp"

namespace kiln::test {
namespace {

using Catch::Contains;

constexpr uint64_t mebibyte = uint64_t{1} << 20;

/// This process's allocation, if it were in these control groups.
Allocation allocation_in(const std::string& memberships, const NamedValues& files) {
  must("rm -rf root");
  write(concat("root/proc/", getpid(), "/cgroup"), memberships);
  for (const auto& [path, text] : files) write("root/sys/fs/cgroup/" + path, text);
  return Allocation::of(getpid(), "root").value();
}

std::string on_one_processor() { return concat("taskset -c ", sched_getcpu(), ' '); }

TEST_CASE(
    "an allocation has the quota and the memory limit of its control groups, of either version") {
  const Lab lab;
  const Allocation machine = allocation_in("", {});
  const auto limits_of = [](const Allocation& its) {
    return std::pair(its.processors, its.memory);
  };
  const auto limited = std::pair(uint64_t{1}, 300 * mebibyte);

  const NamedValues second{
      {"slurm/job_1/cpu.max", "50000 100000\n"},      {"slurm/job_1/memory.max", "314572800\n"},
      {"slurm/job_2/cpu.max", "100000 100000\n"},     {"slurm/job_2/memory.max", "314572800\n"},
      {"slurm/job_1/task_0/cpu.max", "max 100000\n"}, {"slurm/job_1/task_0/memory.max", "max\n"}};
  const Allocation job = allocation_in("0::/slurm/job_1/task_0\n", second);
  CHECK(limits_of(job) == limited);
  CHECK(allocation_in("0::/slurm/job_1/task_1\n", second) == job);
  CHECK(allocation_in("0::/slurm/job_2/task_0\n", second).id != job.id);
  CHECK(allocation_in("0::/user.slice/session\n", second) == machine);

  const std::string first = "7:memory:/job/step\n4:cpu,cpuacct:/job/step\n1:name=systemd:/x\n";
  for (const std::string group : {"job/", ""}) {  // A container has its own group as the root.
    CHECK(limits_of(allocation_in(
              first, {{"cpu/" + group + "cpu.cfs_quota_us", "100000\n"},
                      {"cpu/" + group + "cpu.cfs_period_us", "100000\n"},
                      {"memory/" + group + "memory.limit_in_bytes", "314572800\n"}})) == limited);
  }
  CHECK(allocation_in(first, {{"cpu/cpu.cfs_quota_us", "-1\n"},
                              {"cpu/cpu.cfs_period_us", "100000\n"},
                              {"memory/memory.limit_in_bytes", "9223372036854771712\n"}}) ==
        machine);
}

TEST_CASE("threads are scarce near the limit of a control group, of either version") {
  const Lab lab;
  const std::string folder = GENERATE("job/", "pids/job/");
  const auto are_scarce = [&](const char* most, const char* current) {
    allocation_in(folder == "job/" ? "0::/job/step\n" : "3:pids:/job/step\n",
                  {{folder + "pids.max", most}, {folder + "pids.current", current}});
    return threads_are_scarce("root");
  };
  CHECK_FALSE(are_scarce("max\n", "4000\n"));
  CHECK_FALSE(are_scarce("4096\n", "100\n"));
  CHECK(are_scarce("4096\n", "4000\n"));
}

TEST_CASE("each allocation has slots and memory of its own") {
  daemon::Scheduler scheduler({1, 1});
  const std::array<Allocation, 3> jobs{
      {{1, 9999 * mebibyte, 1}, {3, 9999 * mebibyte, 2}, {3, 1024 * mebibyte, 3}}};
  for (uint64_t id = 0; id < 12; ++id)
    scheduler.enqueue(id, {.allocation = jobs.at(id / 4)}, "g++");
  std::array<int, 3> started{};
  while (const auto id = scheduler.start_next({})) ++started.at(*id / 4);
  CHECK(started == std::array{1, 3, 2});
}

TEST_CASE("a private daemon takes no slots, affinity or temporary directory from its first job") {
  if (available_processors() < 2) return skip("the test needs two processors");
  const Lab lab;
  must("mkdir first && TMPDIR=$PWD/first KILN_JOBS=1 " + on_one_processor() + "kiln stats");
  const std::string process = concat("/proc/", lab.daemon());
  must("rmdir first");
  const std::string affinity = "grep Cpus_allowed_list ";
  CHECK(must(affinity + process + "/status") == must(affinity + "/proc/self/status"));
  CHECK_THAT(read(process + "/environ"), !Contains("TMPDIR"));
  CHECK(counter_in(must(on_one_processor() + "kiln stats --json"), "slots") == 1);

  const Gate gate;
  std::vector<Process> builds;
  const std::string small = on_one_processor();
  for (const std::string& job : {small, small, std::string(), std::string()}) {
    const std::string name = concat('k', builds.size());
    write(name + ".cpp", kernel("1"));
    builds.emplace_back(concat(job, "kiln ./gated -c ", name, ".cpp"));
  }
  gate.wait_for_waiters(3);
  lab.wait_for("queued", 1);
  gate.open();
  for (Process& build : builds) CHECK(build.wait() == Ran{0, "", ""});
  CHECK(lab.tally() == "compiles=4");
}

TEST_CASE(
    "a private daemon sheds its first job's limits, or else makes way for a job without them") {
  const Lab lab;
  const bool is_root = geteuid() == 0;
  const bool may_raise = GENERATE(false, true) && is_root;
  write("k.cpp", "char big[6 << 20] = {1};\n" + kernel("big[0]"));
  const std::string daemon = "sed -n 's|/proc/\\([0-9]*\\)/.*|\\1|p' $KILN_DIR/store/lock";
  const std::string limited_job =
      concat("prlimit --fsize=5000000 --cpu=600 ",
             is_root && !may_raise ? "setpriv --bounding-set -sys_resource " : "",
             "kiln stats >/dev/null && ", daemon);
  const std::string first = must(limited_job);
  for (int round = 0; round < 2; ++round)
    CHECK(run("kiln g++ -shared -fPIC k.cpp -o k.so") == Ran{0, "", ""});
  CHECK(lab.tally() == "compiles=1 hits=1");
  const std::string second = must(daemon);
  CHECK_THAT(must("prlimit --noheadings --fsize --cpu --pid " + second), !Contains("00"));
  if (!may_raise) CHECK(second != first);
  CHECK(must(limited_job) == second);
}

TEST_CASE("a job goes on unawares when the daemon is killed with the job that started it") {
  const Lab lab;
  write("k.cpp", kernel("7"));
  const pid_t first = lab.daemon();
  const Gate gate;
  const std::string command = "kiln ./gated -shared -fPIC k.cpp -o k.so";
  Process build(command);
  gate.wait_for_waiters(1);
  kill(first, SIGKILL);
  gate.open();
  CHECK(build.wait() == Ran{0, "", ""});
  CHECK(run("rm k.so && " + command) == Ran{0, "", ""});
  CHECK(std::pair(value_of("k.so"), lab.tally()) == std::pair(7, std::string("compiles=1 hits=1")));
}

}  // namespace
}  // namespace kiln::test
