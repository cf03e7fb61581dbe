// A file's stamp stands for its bytes only where nothing can change them unseen.

#include <fcntl.h>
#include <sys/mman.h>

#include <catch2/catch.hpp>

#include "base/memory.hpp"
#include "base/text.hpp"
#include "tests/support/machine.hpp"
#include "toolchain/trace/file_inspector.hpp"

namespace kiln::test {
namespace {

/// Has dynamically linked programs see `statx` as before Linux 6.8, with mount numbers reused.
Variable act_as_older_kernel(const Lab& lab) {
  write("older.c", R"(#define _GNU_SOURCE
    #include <sys/stat.h>
    #include <sys/syscall.h>
    #include <unistd.h>
    int statx(int from, const char* path, int flags, unsigned mask, struct statx* status) {
      long result = syscall(SYS_statx, from, path, flags, mask & ~0x4000, status);
      status->stx_mnt_id = 1;
      return result;
    })");
  must("gcc -shared -fPIC older.c -o older.so");
  return {"LD_PRELOAD", lab.path("older.so")};
}

/// Makes the images `1` and `2`, which differ only in the value that v.h gives V.
void make_images(const std::string& kind) {
  for (const std::string value : {"1", "2"}) {
    write("root/v.h", "#define V " + value + "\n");
    must("touch -d '2020-01-01 00:00:00.25' root/v.h root");
    must(kind == "erofs" ? "mkfs.erofs --quiet " + value + " root"
                         : "mksquashfs root " + value + " -quiet -all-time 0 -mkfs-time 0");
  }
}

TEST_CASE("an image that replaces another is told from it, on older kernels too") {
  if (skip_without("mksquashfs") || skip_without("mkfs.erofs") || skip_without_mounts() ||
      skip_if_sanitized("LD_PRELOAD")) {
    return;
  }
  const std::string kind = GENERATE("squashfs", "erofs");
  const bool under_overlay = GENERATE(false, true);
  const Lab lab;
  const Variable older = act_as_older_kernel(lab);
  make_images(kind);
  write("k.cpp", "#include <v.h>\n" + kernel("V"));
  must("mkdir image empty shown");
  for (const std::string value : {"1", "2", "1"}) {
    const Mount image("-o loop,ro -t " + kind + ' ' + value, "image");
    const Mount shown(under_overlay ? "-t overlay -o lowerdir=image:empty overlay" : "--bind image",
                      "shown");
    must("kiln compile k.cpp -o k.so -- -Ishown");
    CHECK(value_of("k.so") == std::stoi(value));
  }
  CHECK(lab.tally() == "compiles=2 hits=1");
}

TEST_CASE("a write through a shared mapping is seen") {
  const std::string storage = GENERATE("disk", "tmpfs", "overlay on disk", "overlay on tmpfs");
  if (storage != "disk" && skip_without_mounts()) return;
  const Lab lab;
  must("mkdir below inc");
  std::list<Mount> mounts;
  if (storage.ends_with("tmpfs")) mounts.emplace_front("-t tmpfs tmpfs", "below");
  must("cd below && mkdir lower upper work");
  const bool is_overlay = storage.starts_with("overlay");
  if (is_overlay) {
    mounts.emplace_front(
        "-t overlay -o lowerdir=below/lower,upperdir=below/upper,workdir=below/work overlay",
        "inc");
  }
  const std::string directory = is_overlay ? "inc" : "below";
  write("k.cpp", "#include <v.h>\n" + kernel("V"));
  const size_t padding = GENERATE(0, 9 << 20);  // A large file is remembered sooner.
  write(directory + "/v.h", "#define V 0\n" + std::string(padding, ' '));
  const Mapping header = Mapping::shared(open_file(directory + "/v.h", O_RDWR));
  for (const int value : {1, 2}) {
    header.data()[10] = static_cast<char>('0' + value);
    if (value == 1) let_files_settle();
    for (int i = 0; i < 2; ++i) {
      must("kiln g++ -shared -fPIC k.cpp -o k.so -I" + directory);
      CHECK(value_of("k.so") == value);
    }
  }
  CHECK(lab.tally() == "compiles=2 hits=2");
}

/// A FUSE server of the test's own, in the foreground, which serves the directory `fuse`.
class FuseMount {
 public:
  explicit FuseMount(const std::string& command) : server_("exec " + command + " fuse") {
    wait_until("fuse is mounted", [] { return run("mountpoint -q fuse").status == 0; });
  }
  FuseMount(const FuseMount&) = delete;
  FuseMount& operator=(const FuseMount&) = delete;
  ~FuseMount() { run("umount --lazy fuse"); }

  /// All that the server has sent to the kernel.
  [[nodiscard]] int64_t bytes_served() const {
    return std::stoll(must(concat("sed -n 's/wchar: //p' /proc/", server_.pid(), "/io")));
  }

 private:
  Process server_;
};

TEST_CASE("a file on FUSE is not read again if it has a change time, and every change is seen") {
  if (skip_without("bindfs") || skip_without_mounts()) return;
  const std::string options = GENERATE("", "-r", "-o attr_timeout=600", "--ctime-from-mtime");
  const bool has_change_times = !options.starts_with("--ctime");
  const Lab lab;
  constexpr int64_t size = 4 << 20;
  // So many headers make the trace a long one, which is checked in groups.
  write("k.cpp", "#include <fuse/v.h>\n#include <memory>\n#include <string>\n" + kernel("V"));
  write("real/fuse/v.h", "#define V 1\n" + std::string(size, ' '));
  const std::string keep_mtime = "touch -d '2020-01-01 00:00:00.25' real/fuse/v.h";
  must("mkdir fuse && " + keep_mtime);
  const FuseMount mount("bindfs -f " + options + " real");
  const auto build = [] {
    must("kiln g++ -shared -fPIC k.cpp -o k.so -I$PWD/fuse");
    return value_of("k.so");
  };
  CHECK(build() == 1);
  let_files_settle();
  for (int i = 0; i < 3; ++i) CHECK(build() == 1);
  const int64_t before = mount.bytes_served();
  CHECK(build() == 1);
  CHECK((mount.bytes_served() - before < size) == has_change_times);

  must("printf 2 | dd conv=notrunc bs=1 seek=10 of=real/fuse/v.h && " + keep_mtime);
  CHECK(build() == 2);
  CHECK(lab.tally() == "compiles=2 hits=4");
  if (!options.empty()) return;

  const Mapping header = Mapping::shared(open_file("fuse/fuse/v.h", O_RDWR));
  CHECK(build() == 2);
  let_files_settle();
  for (int i = 0; i < 3; ++i) CHECK(build() == 2);
  header.data()[10] = '3';
  CHECK(build() == 3);
}

TEST_CASE("what the kernel has cached of a FUSE mount is not remembered under a newer stamp") {
  if (skip_without("bindfs") || skip_without_mounts()) return;
  const bool adds_header = GENERATE(false, true);
  const std::string access = GENERATE("", "-r");
  const Lab lab;
  write("k.cpp", "#include <v.h>\n" + kernel("V"));
  const auto put = [](const std::string& path, int value) {
    write(path, concat("#define V ", value, '\n'));
    must("touch -d 2020-01-01 " + path);
  };
  put("real/second/v.h", 1);
  must("mkdir fuse real/first");
  const FuseMount mount("bindfs -f -o kernel_cache,negative_timeout=600 " + access + " real");
  const auto build = [](const char* launcher) {
    must(concat(launcher, " g++ -shared -fPIC k.cpp -o k.so -I$PWD/fuse/first -I$PWD/fuse/second"));
    return value_of("k.so");
  };
  CHECK(build("kiln") == 1);
  put(adds_header ? "real/first/v.h" : "real/second/v.h", 2);
  for (int round = 0; round < 2; ++round) {
    let_files_settle();
    for (int i = 0; i < 2; ++i) build("kiln");
  }
  must("mount -i -o remount fuse && dd if=fuse/second/v.h iflag=nocache count=0");
  REQUIRE(build("") == 2);
  CHECK(build("kiln") == 2);
}

TEST_CASE("an image on FUSE is read once for each mount") {
  if (skip_without("squashfuse") || skip_without("mksquashfs") || skip_without_mounts()) return;
  const Lab lab;
  make_images("squashfs");
  write("k.cpp", "#include <v.h>\n" + kernel("V"));
  must("mkdir fuse");
  toolchain::StatCache stat_cache(toolchain::StatCache::create());
  toolchain::FileInspector inspector(stat_cache);
  for (const std::string value : {"1", "2", "1"}) {
    const FuseMount mount("squashfuse -f " + value);
    must("kiln g++ -shared -fPIC k.cpp -o k.so -Ifuse");
    CHECK(value_of("k.so") == std::stoi(value));
    const toolchain::Status status = toolchain::status_of("fuse/v.h");
    for (const bool is_read : {true, !status.has_unique_mount}) {
      CHECK(inspector.content("fuse/v.h", status).value().digest == Digest::of(read("fuse/v.h")));
      CHECK(inspector.has_examined() == is_read);
    }
  }
  CHECK(lab.tally() == "compiles=2 hits=1");
}

TEST_CASE("the stat cache keeps files whose inodes are a power of two apart") {
  toolchain::StatCache stat_cache(toolchain::StatCache::create());
  const int shift = GENERATE(0, 8, 13, 14, 32);
  for (uint64_t i = 0; i < 100; ++i) stat_cache.remember({.inode = i << shift}, 1, {});
  for (uint64_t i = 0; i < 100; ++i) REQUIRE(stat_cache.recall({.inode = i << shift}, 1));
}

TEST_CASE("a large file that has just been written is read once, and again when it changes") {
  const Lab lab;
  toolchain::StatCache stat_cache(toolchain::StatCache::create());
  toolchain::FileInspector inspector(stat_cache);
  std::string bytes(9 << 20, '\0');
  write("large", bytes);
  for (const char first : {'a', 'b', 'c'}) {
    bytes.front() = first;
    Mapping::shared(open_file("large", O_RDWR)).data()[0] = first;
    for (const bool is_read : {true, false}) {
      CHECK(inspector.content("large", toolchain::status_of("large")).value().digest ==
            Digest::of(bytes));
      CHECK(inspector.has_examined() == is_read);
    }
  }
}

TEST_CASE("a large tool, which is hashed after the run, counts by all of its bytes") {
  const Lab lab;
  const auto mark_tool = [](char mark) {
    must(concat("printf ", mark, " | dd of=bin/as bs=1 seek=9M conv=notrunc"));
  };
  must("mkdir bin && cp $(command -v as) bin/as");
  for (int i = 0; i < 4; ++i) write(concat(i, ".cpp"), kernel(concat(i)));
  for (const char mark : {'a', 'b', 'a'}) {
    mark_tool(mark);
    must_all(4, "kiln g++ -Bbin/ -c $I.cpp -o $I.o");
  }
  CHECK(lab.tally() == "compiles=8 hits=4");

  // The result of a run is not kept if the tool has changed since the run used it.
  const Gate gate("gated", "true");
  write("wrapper-g++", "#!/bin/sh\ng++ -Bbin/ \"$@\" && ./gated\n");
  must("chmod +x wrapper-g++");
  mark_tool('c');
  Process build("kiln ./wrapper-g++ -c 0.cpp");
  gate.wait_for_waiters(1);
  mark_tool('d');
  gate.open();
  CHECK(build.wait().status == 0);
  CHECK_THAT(why(), Catch::Contains("bin/as"));
  must("kiln ./wrapper-g++ -c 0.cpp && kiln ./wrapper-g++ -c 0.cpp");
  CHECK(lab.stat("hits") == 5);
}

TEST_CASE("a build is cached though it changes a file that looks like a large tool") {
  const Lab lab;
  const auto [before, build] = GENERATE(table<std::string, std::string>({
      {"cp program out/ld", "gcc main.c -o out/ld"},
      {"cp program out/ld && ln -f out/ld link", "gcc main.c -o out/ld"},
      {"cp $(command -v as) out/as && truncate -s 9M out/as", "./removing-gcc -c main.c"},
  }));
  write("main.c", "char large[9 << 20] = {1}; int main(void) { return 0; }");
  write("removing-gcc", "#!/bin/sh\ngcc -Bout/ \"$@\" && rm out/as\n");
  must("mkdir out && gcc main.c -o program");
  for (int turn = 0; turn < 2; ++turn) must(concat(before, " && kiln ", build));
  CHECK(lab.tally() == "compiles=1 hits=1");
}

TEST_CASE("a large precompiled header that is named like a tool still has its inputs' mtimes") {
  const Lab lab;
  write("h.h", "const char large[] = \"" + std::string(9 << 20, 'x') + "\";\n");
  write("k.cpp", kernel("1"));
  const std::string build = "kiln clang++ -include-pch my-ld.pch -c k.cpp";
  must("clang++ -x c++-header h.h -o my-ld.pch && " + build + " && touch -d yesterday h.h");
  CHECK_THAT(run(build).err, Catch::Contains("has been modified"));
}

}  // namespace
}  // namespace kiln::test
