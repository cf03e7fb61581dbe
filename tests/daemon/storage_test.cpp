// The store behind a real daemon: damage, caps, and places where it cannot live.

#include <fcntl.h>
#include <sys/inotify.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <csignal>
#include <random>

#include <catch2/catch.hpp>

#include "base/digest.hpp"
#include "base/files.hpp"
#include "base/memory.hpp"
#include "base/text.hpp"
#include "cache/store/blobs.hpp"
#include "schema/outputs.hpp"
#include "tests/support/machine.hpp"

namespace kiln::test {
namespace {

using Catch::Contains;

Request small_kernel(int value) {
  return {.source = "int f(void) { return " + std::to_string(value) + "; }",
          .flags = {"-nostdlib", "-pipe"},
          .language = Language::c};
}

std::string blob_of(const Lab& lab, const Result& result) {
  const auto bytes = result.bytes();
  const std::string name =
      Digest::of({reinterpret_cast<const char*>(bytes.data()), bytes.size()}).hex();
  return lab.dir() + "/store/blobs/" + name.substr(0, 2) + '/' + name;
}

std::int64_t bytes_on_disk(const Lab& lab) {
  return std::stoll(must("find " + lab.dir() +
                         "/store/blobs -type f -printf '%s\\n' | awk '{n += int(($1 + 4095) / "
                         "4096) * 4096} END {print n + 0}'"));
}

TEST_CASE("a truncated, a flipped and a deleted blob each recompile once") {
  const Lab lab;
  const Client client;
  must("truncate -s 100 " + blob_of(lab, client.compile(small_kernel(0))));
  must("printf X | dd bs=1 seek=4200 conv=notrunc of=" +
       blob_of(lab, client.compile(small_kernel(1))));
  must("rm " + blob_of(lab, client.compile(small_kernel(2))));
  for (const Origin expected : {Origin::compiled, Origin::hit}) {
    for (int i = 0; i < 3; ++i) {
      const Result result = client.compile(small_kernel(i));
      CHECK(result.origin() == expected);
      CHECK(value_of(result) == i);
    }
  }
  CHECK(lab.tally() == "compiles=6 hits=3");
  CHECK(lab.stat("damaged") == 3);
}

TEST_CASE("damage to any file of the store costs at most a compile") {
  const std::string damage = GENERATE("echo rubbish >", "truncate -s 9000", "rm");
  const std::string files =
      GENERATE("blobs/*/*", "index", "entries", "lock", "ledger.sqlite", "memo-*");
  const Lab lab;
  REQUIRE(Client().compile(small_kernel(1)).ok());
  lab.stop_daemon();
  must("cd " + lab.dir() + "/store && for file in " + files + "; do " + damage + " $file; done");
  CHECK(value_of(Client().compile(small_kernel(1))) == 1);
  const Result again = Client().compile(small_kernel(1));
  INFO(damage << ' ' << files << ": " << again.reason());
  CHECK(again.origin() == Origin::hit);
}

TEST_CASE("rubbish in any page of the index or the ledger never ends caching for good") {
  const Lab lab;
  auto origin_of = [](int value) {
    const Result result = Client().compile(small_kernel(value));
    REQUIRE(value_of(result) == value);
    return result.origin();
  };
  for (int i = 0; i < 3; ++i) origin_of(i);
  lab.stop_daemon();
  const std::string store = lab.dir() + "/store/";
  must("cp -a " + store + " sound");
  std::mt19937 random(3);
  for (const std::string file : {"index", "ledger.sqlite"}) {
    const std::string sound = read("sound/" + file);
    for (size_t page = 0; page < sound.size(); page += file == "index" ? 4096 : 4 * 4096) {
      INFO(file << " at " << page);
      std::string damaged = sound;
      std::generate_n(damaged.begin() + page + 8 + random() % 16, 24, std::ref(random));
      must("rm -r " + store + " && cp -a sound " + store);
      write(store + file, damaged);
      for (const int value : {0, 3})
        wait_until("it hits again", [&] { return origin_of(value) == Origin::hit; });
      run("kiln stop");
    }
  }
}

TEST_CASE("eight clients cycle through 200 kernels in 600 KB while one stays loaded") {
  const Lab lab({{"max_size", "600KB"}, {"memory_cache", "100K"}});
  REQUIRE(Client().compile(small_kernel(-1)).ok());
  const Module kept = Client().compile(small_kernel(-1)).load();
  for (int i = 0; i < 200; ++i) write(std::to_string(i) + ".c", small_kernel(i).source);
  std::vector<Process> clients;
  clients.reserve(8);
  for (int i = 0; i < 8; ++i) {
    clients.emplace_back("mkdir out" + std::to_string(i) +
                         " && for n in $(seq 0 199); do kiln compile $n.c -o out" +
                         std::to_string(i) + "/$n.so -- -nostdlib -pipe || exit 1; done");
  }
  while (is_running(clients[0].pid())) {
    REQUIRE(lab.stat("bytes") <= 600'000);
    REQUIRE(kept.function<int()>("f")() == -1);
    usleep(10'000);
  }
  for (int i = 0; i < 8; ++i) {
    CHECK(clients[i].wait() == Ran{0, "", ""});
    for (int n = 0; n < 200; ++n) {
      REQUIRE(value_of("out" + std::to_string(i) + '/' + std::to_string(n) + ".so") == n);
    }
  }
  CHECK(lab.stat("evictions") >= 150);
  CHECK(lab.stat("damaged") == 0);
  CHECK(lab.stat("memory_bytes") <= 100 * 1024);
  CHECK(bytes_on_disk(lab) == lab.stat("bytes"));
  CHECK(bytes_on_disk(lab) <= 600'000);
  CHECK(kept.function<int()>("f")() == -1);
}

TEST_CASE("kernels load from a store that is noexec, and one that is full") {
  const Lab lab;
  if (run("mkdir disk && unshare -Urm mount -t tmpfs none disk").status != 0) {
    return skip("this user cannot mount a file system in a namespace");
  }
  Process daemon(
      "exec unshare -Urm sh -c 'mount -t tmpfs -o noexec,size=4m none disk && "
      "exec kilnd --store disk/store --socket socket'");
  const Variable socket("KILN_SOCKET", lab.path("socket"));
  wait_until("it listens", [] { return run("kiln stats").status == 0; });
  const Client client;
  REQUIRE(client.compile(small_kernel(1)).origin() == Origin::compiled);
  CHECK(value_of(client.compile(small_kernel(1))) == 1);
  CHECK(lab.tally() == "compiles=1 hits=1");

  const std::string filler =
      "/proc/" + std::to_string(daemon.pid()) + "/root" + lab.path("disk/filler");
  REQUIRE_THAT(run("head -c 5000000 /dev/zero > " + filler).err, Contains("No space left"));
  for (const Result& result : client.compile_all(std::vector(2, small_kernel(2)))) {
    CHECK(value_of(result) == 2);
  }
  CHECK(value_of(client.compile(small_kernel(1))) == 1);
  CHECK(lab.tally() == "compiles=2 hits=2 joined=1");
  CHECK(lab.stat("unstored") == 1);

  must("rm " + filler);
  CHECK(client.compile(small_kernel(2)).origin() == Origin::compiled);
  CHECK(client.compile(small_kernel(2)).origin() == Origin::hit);
}

TEST_CASE("every entry is evictable whatever its key holds, and orphans are swept") {
  const Lab lab;
  for (const std::string& signature :
       {std::string("a\0b", 3), std::string("\xff\xfe'; DROP TABLE builds; --"),
        std::string("../../x\n"), std::string(1 << 20, 's')}) {
    Request request = small_kernel(1);
    request.signature = signature;
    CHECK(Client().compile(request).origin() == Origin::compiled);
    CHECK(Client().compile(request).origin() == Origin::hit);
  }
  CHECK(lab.stat("entries") == 4);
  lab.stop_daemon();
  write(lab.dir() + "/store/blobs/ab/ab" + std::string(62, '0'), "orphan");
  write(lab.dir() + "/store/blobs/cd/.kiln-123", "half");

  must("kiln resize --max-entries 1");
  lab.wait_for("orphans", 2);
  CHECK(lab.stat("entries") == 1);
  CHECK(lab.stat("evictions") == 3);
  CHECK(must("find " + lab.dir() + "/store/blobs -type f | wc -l") == "4\n");
}

TEST_CASE("a store that is removed under its daemon starts afresh") {
  const Lab lab;
  const pid_t daemon = lab.daemon();
  must("rm -r " + lab.dir() + "/store");
  CHECK(value_of(Client().compile(small_kernel(1))) == 1);
  wait_until("the daemon has left", [&] { return !is_running(daemon); });
  REQUIRE(Client().compile(small_kernel(1)).ok());
  CHECK(Client().compile(small_kernel(1)).origin() == Origin::hit);
}

TEST_CASE("a result too large for memory is copied from its blob, unless that is damaged") {
  const Lab lab({{"memory_cache", "1M"}});
  write("large.c", R"(asm(".data; .incbin \"noise\"; .text"); int f(void) { return 7; })");
  write("noise", noise(9 << 20));  // A blob that compresses is never copied from its file.
  must("gcc -c large.c -o bare.o");
  const std::string build = "rm -f large.o && kiln gcc -c large.c && cmp large.o bare.o";
  const std::string damage = "for blob in $(find " + lab.dir() + "/store/blobs -size +8M); do " +
                             "printf damage | dd of=$blob bs=1 seek=5000000 conv=notrunc; done";
  must(build + " && " + build);
  CHECK(lab.tally() == "compiles=1 hits=1");
  CHECK(lab.stat("memory_bytes") < 1 << 20);
  must(damage + " && " + build + " && " + build);
  CHECK(lab.tally() == "compiles=2 hits=2");
  CHECK(lab.stat("damaged") == 1);

  // The library's result lasts, so it must be a copy.
  const Result built = Client().compile({.file = "large.c"});
  const Result hit = Client().compile({.file = "large.c"});
  REQUIRE(hit.origin() == Origin::hit);
  must(damage);
  CHECK(std::ranges::equal(hit.bytes(), built.bytes()));
  CHECK(value_of(hit) == 7);
}

TEST_CASE("a large result passes through the daemon in pieces, and is verified for each hit") {
  const Lab lab;
  write("large.c", "char large[80 << 20] = {1};");
  must("gcc -g -c large.c -o bare.o && kiln gcc -g -c large.c -o large.o");
  must_all(4, "kiln gcc -g -c large.c -o $I.o && cmp $I.o bare.o");
  const std::string peak = must(concat("sed -n 's/VmHWM://p' /proc/", lab.daemon(), "/status"));
  if (!is_sanitized) CHECK(std::stoll(peak) < 40 << 10);

  // As a bad disk would, a write to a page that is already dirty changes none of the file's times.
  const std::string blob = must("find " + lab.dir() + "/store/blobs -size +8M -printf %p");
  const Mapping bytes = Mapping::shared(open_file(blob, O_RDWR));
  volatile char& byte = bytes.data()[5'000'000];
  byte = 0;
  schema::mark_as_stored(open_file(blob, O_RDONLY));
  const std::string build = "kiln gcc -g -c large.c -o large.o && cmp large.o bare.o";
  must(build);
  byte = 'x';
  must(build + " && " + build);
  CHECK(lab.tally() == "compiles=2 hits=6");
  CHECK(lab.stat("damaged") == 1);
}

TEST_CASE("a large output is stored from its own file, and served to all who wait") {
  const bool fits = GENERATE(true, false);
  const Lab lab({{"max_size", fits ? "1G" : "50M"}});
  write("large.c", "char large[80 << 20] = {1};");
  must("gcc -c large.c -o bare.o");
  // `truncate` fails on a file that is still lent.
  must_all(3, "kiln gcc -c large.c -o $I.o && cmp $I.o bare.o && truncate -s 1 $I.o");
  must("kiln gcc -c large.c -o again.o && cmp again.o bare.o");
  CHECK(lab.stat("compiles") == (fits ? 1 : 4));
  CHECK(lab.stat("hits") + lab.stat("joined") == (fits ? 3 : 0));
}

/// A build of large.c, whose daemon stops just before the compiler runs.
struct BuildWithStoppedDaemon {
  explicit BuildWithStoppedDaemon(const Lab& lab) : daemon(lab.daemon()) {
    gate.wait_for_waiters(1);
    kill(daemon, SIGSTOP);
    gate.open();
  }

  pid_t daemon;
  Gate gate{"gated", "exec gcc \"$@\""};
  Process build{"exec kiln ./gated -c large.c -o large.o"};
};

TEST_CASE("a large output that gets a writer before it is stored is not stored") {
  const Lab lab;
  write("large.c", "#warning built\nchar large[80 << 20] = {1};");
  must("gcc -w -c large.c -o bare.o");
  auto [daemon, gate, build] = BuildWithStoppedDaemon(lab);
  wait_until("the output is lent", [] {
    return run("grep -q \"LEASE.*:$(stat -c %i large.o) \" /proc/locks").status == 0;
  });
  CHECK_FALSE(try_open("large.o", O_WRONLY | O_NONBLOCK));  // This breaks the read lease.
  kill(daemon, SIGCONT);
  const Ran ran = build.wait();
  CHECK(ran.status == 0);
  CHECK(replace_all(ran.err, "warning: #warning", "").size() + 17 == ran.err.size());
  must("cmp large.o bare.o");
  CHECK(lab.stat("unstored") == 1);
  CHECK(lab.stat("entries") == 0);
}

TEST_CASE("a daemon that has stopped keeps no writer out of a large output") {
  const Lab lab({{"stall_timeout", "1s"}});
  write("large.c", "char large[80 << 20] = {1};");
  auto [daemon, gate, build] = BuildWithStoppedDaemon(lab);
  CHECK(build.wait().status == 0);
  CHECK(run("truncate -s 1 large.o") == Ran{0, "", ""});
  kill(daemon, SIGCONT);
}

TEST_CASE("another user's large hit is a file of its own on the store's disk") {
  if (Machine::skip_if_impossible()) return;
  const Machine machine("memory_cache = \"1M\"");
  machine.write(1, "large.c", R"(asm(".data; .incbin \"noise\"; .text");)");
  machine.write(1, "noise", noise(9 << 20));
  const std::string build = "KILN_SANDBOX=off kiln gcc -c large.c && cmp large.o bare.o";
  must(machine.as(1, "gcc -c large.c -o bare.o && " + build + " && rm large.o"));
  const std::string blob = must("find " + machine.store() + "/blobs -size +8M -printf %p");
  const Fd events(inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
  inotify_add_watch(events.get(), (machine.store() + "/blobs").c_str(), IN_CLOSE_WRITE);
  must(machine.as(1, build));
  CHECK(counter_in(must(machine.as(1, "kiln stats --json")), "hits") == 1);
  std::array<char, 256> event{};
  CHECK(::read(events.get(), event.data(), event.size()) > 0);

  const cache::Blobs blobs(machine.store() + "/blobs", "");
  const Fd copy = blobs.copy(Digest::from_hex(base_name(blob)).value());
  CHECK(read_all(copy) == read(blob));
  CHECK_FALSE(is_sealed(copy));
  CHECK(must(concat("stat -L -c %h /proc/", getpid(), "/fd/", copy.get())) == "0\n");
  CHECK((fcntl(copy.get(), F_GETFL) & O_ACCMODE) == O_RDONLY);
}

TEST_CASE("a large blob's checksum holds only for its own name, and it may be lost") {
  const Lab lab;
  cache::Blobs blobs("blobs", "blobs");
  const std::string bytes = noise(9 << 20), other = noise(9 << 20, 2);
  const Digest digest = Digest::of(bytes);
  const std::string path = blobs.path_of(digest);
  for (const auto* each : {&bytes, &other}) blobs.write(Digest::of(*each), cache::BlobFile(*each));
  CHECK(blobs.open(digest));
  REQUIRE(removexattr(path.c_str(), "user.kiln.xxh3") == 0);
  CHECK(blobs.open(digest));
  REQUIRE(setxattr(path.c_str(), "user.kiln.xxh3", "damaged", 7, XATTR_REPLACE) == 0);
  CHECK(blobs.open(digest));
  must("mv " + blobs.path_of(Digest::of(other)) + ' ' + path);
  CHECK_FALSE(blobs.open(digest));
}

TEST_CASE("a disk that compresses files does so for a large blob and a large hit") {
  if (skip_without_mounts() || skip_without("mkfs.btrfs")) return;
  const Lab lab;
  must("truncate -s 512M image && mkfs.btrfs -q image && mkdir disk");
  const Mount disk("-o loop,compress=zstd image", "disk");
  write("large.c", "char large[80 << 20] = {1};");
  // With the store on the same disk, a hit would share the blob's blocks.
  const Variable dir("KILN_DIR", GENERATE(true, false) ? lab.path("disk/kiln") : lab.dir());
  must("for turn in 1 2; do rm -f disk/o; kiln gcc -c large.c -o disk/o; done; sync -f disk");
  CHECK(lab.tally() == "compiles=1 hits=1");
  CHECK(std::stoi(must("df -m --output=used disk | tail -1")) < 40);
  must("kiln stop");
}

TEST_CASE("a large miss, its blob and a hit share their blocks, on a disk that can") {
  if (skip_without_mounts() || skip_without("mkfs.btrfs")) return;
  const Lab lab;
  must("truncate -s 512M image && mkfs.btrfs -q image && mkdir disk");
  const Mount disk("-o loop image", "disk");
  write("large.c", "char large[80 << 20] = {1};");
  const Variable dir("KILN_DIR", lab.path("disk/kiln"));
  must(
      "cd disk && for o in 1 2; do kiln gcc -c ../large.c -o $o.o; done && cmp 1.o 2.o && sync -f "
      ".");
  CHECK(lab.tally() == "compiles=1 hits=1");
  CHECK(std::stoi(must("df -m --output=used disk | tail -1")) < 120);
  must("kiln stop");
}

TEST_CASE("a blob that is written to after it was verified cannot be copied") {
  const Lab lab;
  const std::string change = GENERATE("truncate -s 3 blob", "printf x | dd of=blob conv=notrunc");
  write("blob", "verified");
  const Fd blob = open_file("blob", O_RDONLY);
  schema::mark_as_stored(blob);
  const Fd copy = make_memory_file("copy");
  schema::copy_output(blob, copy);
  CHECK(read_all(copy.reopen()) == "verified");
  must(change);
  CHECK_THROWS_WITH(schema::copy_output(blob, copy), Contains("damaged"));
}

TEST_CASE("a result larger than the store is still served") {
  const Lab lab({{"max_size", "8K"}});
  CHECK(value_of(Client().compile(small_kernel(3))) == 3);
  CHECK(lab.stat("unstored") == 1);
  CHECK(lab.stat("bytes") == 0);
}

TEST_CASE("a store that is in use, newer or not a store is refused, and left as it is") {
  const Lab lab;
  REQUIRE(Client().compile(small_kernel(1)).ok());
  const std::string store = lab.dir() + "/store";
  CHECK_THAT(run("kilnd --socket s --store " + store).err, Contains("another daemon is using"));
  lab.stop_daemon();

  write(store + "/format", "kiln store 3\n");
  const std::string before = must("find " + store + " -type f | sort | xargs cksum");
  CHECK_THAT(run("kiln stats").err, Contains("has format 3, from a newer version of Kiln"));
  const Result result = Client().compile(small_kernel(1));
  CHECK(value_of(result) == 1);
  CHECK_THAT(result.reason(), Contains("newer version"));
  CHECK(must("find " + store + " -type f | sort | xargs cksum") == before);

  write("thesis/chapter", "");
  CHECK_THAT(run("kilnd --socket s --store thesis").err, Contains("is not a Kiln store"));
  CHECK(must("ls -A thesis") == "chapter\n");
}

TEST_CASE("a store is refused unless it is known to be local, and the default avoids such a home") {
  const Lab lab;
  // NFS, FUSE, Weka, PanFS, 9p, and one that nobody knows.
  const std::string magic =
      GENERATE("0x6969", "0x65735546", "0x18031977", "0xaad7aaea", "0x01021997", "0x12345678");
  INFO(magic);
  write("nfs.c", R"(#define _GNU_SOURCE
    #include <stdlib.h>
    #include <string.h>
    #include <sys/syscall.h>
    #include <sys/vfs.h>
    #include <unistd.h>
    int statfs(const char* path, struct statfs* status) {
      int result = syscall(SYS_statfs, path, status);
      char real[4096];
      if (!realpath(path, real)) return result;
      if (strstr(real, "/remote") || (getenv("DISKLESS") && !strncmp(real, "/var", 4)))
        status->f_type = MAGIC;
      return result;
    })");
  must("mkdir remote local && gcc -shared -fPIC nfs.c -o nfs.so -DMAGIC=" + magic);
  const std::string on_nfs = "env -u KILN_DIR -u XDG_CACHE_HOME LD_PRELOAD=$PWD/nfs.so ";
  must(
      "mkdir -p linked/.cache part/.cache/kiln parts && ln -s $PWD/remote linked/.cache/kiln && "
      "ln -s $PWD/remote part/.cache/kiln/store && ln -s $PWD/remote parts/blobs");
  for (const std::string store : {"remote/store", "part/.cache/kiln/store", "parts"}) {
    CHECK_THAT(run(on_nfs + "timeout 20 kilnd --socket s --store " + store).err,
               Contains("is not on a file system that is known to be local"));
  }
  CHECK(must("ls -A remote").empty());
  const auto default_dir = [&](const std::string& variables) {
    return pick(on_nfs + variables + " kiln config --socket none", "j['settings'][0]['value']");
  };
  const std::string own = "kiln-" + std::to_string(geteuid());
  CHECK(default_dir("HOME=$PWD/local") == lab.path("local/.cache/kiln"));
  for (const std::string home : {"remote", "linked", "part"})
    CHECK(default_dir("HOME=$PWD/" + home) == "/var/tmp/" + own);
  CHECK(default_dir("HOME=$PWD/remote DISKLESS=1") == "/tmp/" + own);
}

}  // namespace
}  // namespace kiln::test
