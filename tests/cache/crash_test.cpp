// The store after a crash at each system call of publishing and evicting.

#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <set>

#include <catch2/catch.hpp>

#include "base/files.hpp"
#include "base/text.hpp"
#include "cache/store/store.hpp"
#include "tests/support/lab.hpp"

namespace kiln::cache {
namespace {

namespace fs = std::filesystem;
using Names = std::set<std::string>;

constexpr Caps caps{1 << 20, 2};

void add(Store& store, const std::string& name) {
  const std::string output = "output of " + name;
  store.publish({Digest::of(name), "trace", "report", name, {output}}, now());
}

void work(Store& store) {
  for (const char* name : {"c", "d"}) add(store, name);
  store.shrink_to(0, std::nullopt);
  add(store, "a");
}

/// What the store holds before work(), and after each of its steps.
const std::vector<Names> stages{{"a", "b"}, {"b", "c"}, {"c", "d"}, {}, {"a"}};

/// Runs work() in a child. Calls `pause` while that is held before each system call, with the
/// call's number.
void step_through(const std::function<void(uint64_t)>& pause) {
  const pid_t child = fork();
  if (child == 0) {
    Store store("store", caps);
    if (ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) != 0 || raise(SIGSTOP) != 0) _exit(1);
    work(store);
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  usleep(20'000);  // A copy made within a clock tick of the lock would pass for the store in use.
  ptrace(PTRACE_SETOPTIONS, child, nullptr, PTRACE_O_TRACESYSGOOD | PTRACE_O_EXITKILL);
  while (WIFSTOPPED(status)) {
    __ptrace_syscall_info call{};
    ptrace(PTRACE_GET_SYSCALL_INFO, child, sizeof call, &call);
    if (call.op == PTRACE_SYSCALL_INFO_ENTRY) pause(call.entry.nr);
    ptrace(PTRACE_SYSCALL, child, nullptr, nullptr);
    waitpid(child, &status, 0);
  }
  REQUIRE(status == 0);
}

/// Opens the store at "image", which must be at one of the stages, and says which.
size_t recover(bool blobs_were_kept) {
  Store store("image", caps, false);
  REQUIRE(store.check_records());
  REQUIRE(store.directory().damage().all().empty());
  Names names;
  size_t damaged = 0;
  for (const std::string name : {"a", "b", "c", "d"}) {
    for (const Entry& entry : store.find(Digest::of(name), now())) {
      names.insert(name);
      const std::string right = "output of " + name;
      REQUIRE(store.blobs().read(entry.outputs.at(0)).value_or(right) == right);
      damaged += store.remove_if_damaged(entry.id) ? 1 : 0;
    }
  }
  const size_t stage = std::ranges::find(stages, names) - stages.begin();
  REQUIRE(stage < stages.size());
  // Only what the next step was about to evict may have lost its blobs.
  if (blobs_were_kept) REQUIRE(damaged <= std::array<size_t, 5>{1, 1, 2, 0, 0}.at(stage));

  add(store, "c");
  REQUIRE(store.is_sound(store.find(Digest::of("c"), now()).at(0)));
  store.shrink_to(0, std::nullopt);
  for (const auto& folder : names_in("image/blobs")) store.sweep(std::stoul(folder, nullptr, 16));
  for (const auto& file : fs::recursive_directory_iterator("image/blobs"))
    REQUIRE(file.is_directory());
  return stage;
}

TEST_CASE("a crash at any step leaves a store that is whole, with unsynced data or without it") {
  const test::Lab lab;
  {
    Store store("store", caps);
    for (const char* name : {"a", "b"}) add(store, name);
  }
  std::string synced = read_file("store/entries");
  const std::string synced_index = read_file("store/index");
  bool has_just_synced = false;
  std::set<size_t> reached;
  size_t latest = 0;
  step_through([&](uint64_t call) {
    const std::string journal = read_file("store/entries");
    if (std::exchange(has_just_synced, call == SYS_fdatasync)) synced = journal;
    for (const uint64_t harmless : {SYS_read, SYS_pread64, SYS_close, SYS_lseek, SYS_newfstatat}) {
      if (call == harmless) return;
    }
    auto take_image = [](const std::string& its_journal) {
      fs::remove_all("image");
      fs::copy("store", "image", fs::copy_options::recursive);
      replace_file("image/entries", its_journal, 0600);
    };
    // The process dies.
    take_image(journal);
    const size_t stage = recover(true);
    REQUIRE(stage >= std::exchange(latest, stage));
    reached.insert(stage);
    // The power fails. Blobs are never synced, so any of them may be left empty. So may the
    // index's log. What the journal has not synced may be lost, or torn.
    if (call == SYS_pwrite64) return;
    for (const std::string& left :
         {synced, journal.substr(0, std::min(journal.size(), synced.size() + 30))}) {
      take_image(left);
      replace_file("image/index", synced_index, 0600);
      fs::remove("image/index-wal");
      for (const auto& file : fs::recursive_directory_iterator("image/blobs")) {
        if (file.is_regular_file() &&
            Digest::of(file.path().string() + concat(call)).prefix() % 4 == 0)
          fs::resize_file(file, 0);
      }
      REQUIRE(recover(false) + 1 >= stage);
    }
  });
  CHECK(reached.size() == stages.size());
}

}  // namespace
}  // namespace kiln::cache
