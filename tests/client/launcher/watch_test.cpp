// A hit takes the statuses of watched paths from the daemon, so those must never be out of date.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <random>

#include <catch2/catch.hpp>

#include "base/files.hpp"
#include "base/text.hpp"
#include "tests/support/machine.hpp"
#include "toolchain/watch/path_watcher.hpp"

namespace kiln::test {
namespace {

using toolchain::PathStatus;
using toolchain::PathWatcher;
using toolchain::StatusTable;

/// The namespace also keeps other programs' mounts from ending a test's watches.
bool skip_without_watches() {
  if (skip_without_mounts()) return true;
  const bool can_watch =
      PathWatcher::is_supported() &&
      run("stat -f -c %T / . | grep -v -x -e ext2/ext3 -e xfs -e btrfs -e f2fs").status == 1;
  if (!can_watch)
    skip("watching needs Linux 6.8, and a local disk for the root and the test's files");
  return !can_watch;
}

/// Those of the paths that are still watched. Each must have its present status.
std::vector<std::string> still_watched(PathWatcher& watcher, std::span<const std::string> paths) {
  REQUIRE(watcher.refresh());
  StatusTable table(watcher.table(), toolchain::current_view());
  std::vector<std::string> watched;
  for (const std::string& path : paths) {
    const auto status = table.find(path);
    if (!status) continue;
    if (*status != PathStatus::of(path)) FAIL("the table is out of date for " << path);
    watched.push_back(path);
  }
  return watched;
}

/// A shared, writable mapping of a file that is no longer open.
Mapping map_for_writing(const std::string& path) {
  return Mapping::shared(open_file(path, O_RDWR));
}

/// Writes that many headers, and gives the lines that include them.
std::string write_padding(const std::string& folder, int count) {
  std::string lines;
  for (int header = 0; header < count; ++header) {
    write(concat(folder, "/padding", header, ".h"), concat("// ", header, '\n'));
    lines += concat("#include <padding", header, ".h>\n");
  }
  return lines;
}

/// Builds with the launcher until a hit looks at no path that has this text.
void warm_until_unseen(const std::string& text, const std::string& command) {
  must("kiln " + command);
  wait_until("a hit does not look at " + text, [&] {
    must("strace -f -e trace=%file -o calls kiln " + command);
    return !contains(read("calls"), text);
  });
}

TEST_CASE("a watched path has its present status, whatever happens to the tree") {
  const Lab lab;
  if (skip_without_watches()) return;
  std::mt19937 random(GENERATE(1, 2, 3));
  auto draw = [&](std::initializer_list<const char*> names, unsigned most) {
    std::string path = names.begin()[random() % names.size()];
    for (unsigned more = random() % most; more > 0; --more)
      path += concat('/', names.begin()[random() % names.size()]);
    return path;
  };
  auto place = [&] { return "1/2/3/4/" + draw({"a", "b", "c"}, 3); };
  make_directories("1/2/3/4");  // So that no path of a few ".." leaves the lab.
  std::vector<std::string> paths;
  for (int i = 0; i < 150; ++i)
    paths.push_back(lab.path("1/2/3/4/" + draw({"a", "a", "b", "b", "c", "..", ".", ""}, 4)));

  PathWatcher watcher;
  Fd held;
  size_t files = 0;
  size_t links = 0;
  for (int step = 0; step < 1200; ++step) {
    if (step % 3 == 0) watcher.watch(paths);
    const std::string one = place();
    const std::string other = place();
    const char* path = one.c_str();
    const std::vector<std::function<int()>> changes{
        [&] { return mkdir(path, 0777); },
        [&] { return mkdir(path, 0777); },
        [&] { return rmdir(path); },
        [&] { return unlink(path); },
        [&] { return write_to_stream(try_open(one, O_WRONLY | O_CREAT | O_APPEND).get(), "x"); },
        [&] { return truncate(path, step); },
        [&] { return chmod(path, 0700 | step % 8); },
        [&] { return utimensat(AT_FDCWD, path, nullptr, AT_SYMLINK_NOFOLLOW); },
        [&] { return link(path, other.c_str()); },
        [&] { return symlink(draw({"a", "b", "c"}, 2).c_str(), path); },
        [&] { return symlink(lab.path(other).c_str(), path); },
        [&] { return rename(path, other.c_str()); },
        [&] { return renameat2(AT_FDCWD, path, AT_FDCWD, other.c_str(), RENAME_EXCHANGE); },
        [&] { return (held = try_open(one, O_PATH)).get(); },  // It delays IN_DELETE_SELF.
    };
    changes[random() % changes.size()]();
    for (const std::string& watched : still_watched(watcher, paths)) {
      files += toolchain::status_of(watched).is_file() ? 1 : 0;
      links += link_target(watched) ? 1 : 0;
    }
  }
  CHECK(std::min(files, links) > 1000);
}

TEST_CASE("a file is watched only while nothing can write to it unseen") {
  const Lab lab;
  if (skip_without_watches()) return;
  write("inc/v.h", "#define V 1\n");
  write("inc/w.h", "#define W 1\n");
  must("ln inc/v.h same.h");
  const std::vector paths{lab.path("inc/v.h"), lab.path("inc/../inc/v.h"), lab.path("inc/w.h")};
  const std::vector only_other{lab.path("inc/w.h")};
  PathWatcher watcher;
  auto watch = [&] {
    watcher.watch(paths);
    return still_watched(watcher, paths);
  };
  {
    const Mapping earlier = map_for_writing("same.h");
    CHECK(watch() == only_other);
  }
  CHECK(watch() == paths);
  write("inc/unrelated.h", "");
  CHECK(still_watched(watcher, paths) == paths);
  const Mapping later = map_for_writing("same.h");
  CHECK(still_watched(watcher, paths) == only_other);
  CHECK(watch() == only_other);
}

TEST_CASE("a directory that is removed while it is in use is no longer watched") {
  const Lab lab;
  if (skip_without_watches()) return;
  must("mkdir empty && touch v.h");
  const std::vector paths{lab.path("empty"), lab.path("empty/../v.h")};
  PathWatcher watcher;
  watcher.watch(paths);
  REQUIRE(still_watched(watcher, paths) == paths);
  const Fd held = open_file("empty", O_PATH);  // So only its parent has an event.
  must("rmdir empty");
  CHECK(still_watched(watcher, paths).empty());
}

TEST_CASE("another user's file is not watched, and nor is one off a local disk") {
  const Lab lab;
  if (skip_without_watches()) return;
  open_to_all(lab);
  must("mkdir memory");
  const Mount memory("-t tmpfs tmpfs", "memory");
  must(
      "touch own.h roots.h memory/own.h && ln -s memory/own.h link.h && chown 61001 own.h "
      "memory/own.h");
  const std::vector paths{lab.path("own.h"), lab.path("roots.h"), lab.path("memory/own.h"),
                          lab.path("link.h"), std::string("own.h")};
  REQUIRE(seteuid(61001) == 0);
  PathWatcher watcher;
  watcher.watch(paths);
  const auto watched = still_watched(watcher, paths);
  REQUIRE(seteuid(0) == 0);
  CHECK(watched == std::vector{lab.path("own.h")});
  CHECK_FALSE(StatusTable(watcher.table(), toolchain::current_view()).find(lab.path("own.h")));
}

TEST_CASE("a mount that has moved with its parent is still not watched") {
  const Lab lab;
  if (skip_without_watches()) return;
  must("mkdir -p old/memory");
  const Mount memory("-t tmpfs tmpfs", "old/memory");
  PathWatcher watcher;
  must("touch old/memory/v.h old/v.h && mv old new");
  const std::vector paths{lab.path("new/memory/v.h"), lab.path("new/v.h")};
  watcher.watch(paths);
  CHECK(still_watched(watcher, paths) == std::vector{lab.path("new/v.h")});
  must("mv new old");
}

TEST_CASE("a watcher says that it has lost track after a mount, or too many events") {
  const Lab lab;
  if (skip_without_watches()) return;
  must("touch v.h w.h");
  PathWatcher watcher;
  watcher.watch(std::vector{lab.path("v.h")});
  REQUIRE(watcher.refresh());
  SECTION("a mount") { const Mount over("--bind w.h", "v.h"); }
  SECTION("events") {
    for (int left = std::stoi(read("/proc/sys/fs/inotify/max_queued_events")); left > 0; left -= 2)
      REQUIRE((link("w.h", "x.h") == 0 && unlink("x.h") == 0 && chmod("w.h", 0644) == 0));
  }
  CHECK_FALSE(watcher.refresh());
  CHECK_FALSE(watcher.refresh());
}

TEST_CASE("hits soon stop looking at each header, and still see every change") {
  const Lab lab;
  if (skip_without_watches() || skip_without("strace") || skip_if_sanitized("strace")) return;
  // Each change has headers of its own, so that all of them can settle at once.
  const std::vector<std::string> changes{
      "echo '#define V 2' >$D/far/v.h; $RUN",
      "echo '#define V 2' >$D/near/v.h; $RUN",
      "mv $D/far $D/old && mv $D/other $D/far; $RUN",
      "ln -sfn other $D/link; $RUN",
      "python3 map.py $D/far/v.h \"$RUN\"",
      "unshare -m sh -c \"mount --bind $D/other/v.h $D/far/v.h && $RUN\"",
      "mount --bind $D/other/v.h $D/far/v.h && $RUN; umount $D/far/v.h",
  };
  write("map.py",
        "import mmap, os, sys\n"
        "header = mmap.mmap(os.open(sys.argv[1], os.O_RDWR), 0)\n"
        "header[10] = ord('2')\n"
        "exit(os.system(sys.argv[2]))\n");
  auto command = [&](size_t number) {
    const std::string folder = lab.path(concat(number));
    return concat("gcc -DCASE=", number, " -I", folder, "/near -I", folder, "/link -S k.c -o k.s");
  };
  for (size_t number = 0; number < changes.size(); ++number) {
    write("k.c", write_padding(concat(number, "/far"), 200) + "#include <v.h>\nint v = V;\n");
    write(concat(number, "/far/v.h"), "#define V 1\n");
    must(concat("cd ", number, " && mkdir near && ln -s far link && cp -r far other && ",
                "echo '#define V 2' >other/v.h"));
  }
  let_files_settle();

  for (size_t number = 0; number < changes.size(); ++number) {
    CAPTURE(changes[number]);
    warm_until_unseen("padding", command(number));
    CHECK_FALSE(contains(read("calls"), "v.h"));
    CHECK(lab.stat("compiles") == std::int64_t(2 * number + 1));
    must(concat("D=", number, " RUN='kiln ", command(number), "'; ", changes[number]));
    CHECK_THAT(read("k.s"), Catch::Contains("\t2\n"));
    CHECK(lab.stat("compiles") == std::int64_t(2 * number + 2));
  }
}

TEST_CASE("a caller with fewer capabilities gets no hit on a header that it cannot read") {
  const Lab lab;
  if (skip_without_watches() || skip_without("strace") || skip_if_sanitized("strace")) return;
  write("k.c", "#include <v.h>\n");
  const std::vector<std::string> closed{"folder", "file/v.h"};
  for (const std::string& path : closed) {
    write(concat(split(path, "/").front(), "/v.h"), concat("// ", path, '\n'));
    must(concat("chown 61001 ", path, " && chmod 700 ", path));
  }
  let_files_settle();
  for (const char* folder : {"folder", "file"}) {
    const std::string command = "gcc -c k.c -I" + lab.path(folder);
    warm_until_unseen("v.h", command);
    for (const char* confined :
         {"setpriv --bounding-set=-dac_override,-dac_read_search ", "unshare -Ur "}) {
      const Ran bare = run(confined + command);
      CHECK(bare.status == 1);
      CHECK(run(concat(confined, "kiln ", command)) == bare);
    }
  }
}

TEST_CASE("a daemon takes only its share of inotify's watches, and none if they run out") {
  const Lab lab;
  if (skip_without_watches()) return;
  write("k.c", write_padding(".", 200));
  let_files_settle();
  write("limited.py", R"(
import ctypes, glob, os, subprocess, sys, time
open("/proc/sys/user/max_inotify_watches", "w").write("160")
def build(): subprocess.run(("kiln", "gcc", "-c", "k.c", "-I" + os.getcwd()), check=True)
libc = ctypes.CDLL(None)
def take(most):
    events = libc.inotify_init1(os.O_CLOEXEC)
    names = glob.glob(b"padding*")[:most]
    return events, sum(libc.inotify_add_watch(events, name, 2) >= 0 for name in names)
build()
take(int(sys.argv[1]))
for turn in range(3):
    build()
    time.sleep(1.1)
print(take(200)[1])
subprocess.run(("kiln", "stop"), check=True)
)");
  const int taken = GENERATE(0, 150);
  const int left = std::stoi(must(concat("unshare -Ur python3 limited.py ", taken)));
  // The last path that it adds can take the daemon a few past its 20.
  CHECK((taken == 0 ? left > 130 && left <= 140 : left == 10));
  CHECK(lab.tally() == "compiles=1 hits=3");
}

TEST_CASE("a table of statuses is not for a process with another root") {
  const Lab lab;
  if (skip_without_watches()) return;
  must("mkdir root");
  const Mount root("--bind -o ro /", "root");
  PathWatcher watcher;
  watcher.watch(std::vector<std::string>{"/"});
  const Fd& table = watcher.table();
  const uint64_t view = toolchain::current_view();
  CHECK(StatusTable(table, view).find("/"));
  const Fd outside = open_file("/", O_PATH);
  REQUIRE(chroot("root") == 0);
  const bool is_found = StatusTable(table, view).find("/").has_value();
  REQUIRE((fchdir(outside.get()) == 0 && chroot(".") == 0 && chdir(lab.path("").c_str()) == 0));
  CHECK_FALSE(is_found);
}

}  // namespace
}  // namespace kiln::test
