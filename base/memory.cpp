#include "base/memory.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/vfs.h>

#include <charconv>
#include <csignal>
#include <cstdlib>
#include <memory>

#include "base/error.hpp"
#include "base/files.hpp"

namespace kiln {
namespace {

constexpr int all_seals = F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE;

void map_over(std::span<char> range, int protection, int sharing, const Fd& file) {
  if (range.empty()) return;
  if (mmap(range.data(), range.size(), protection, sharing | MAP_FIXED, file.get(), 0) ==
      MAP_FAILED) {
    fail_errno("cannot map a file");
  }
}

}  // namespace

Fd make_memory_file(const std::string& name) {
  // Since Linux 6.3 an administrator can demand this flag. Such a file still loads with dlopen.
  constexpr unsigned no_exec_seal = 8;
  constexpr unsigned flags = MFD_CLOEXEC | MFD_ALLOW_SEALING;
  Fd file(memfd_create(name.c_str(), flags | no_exec_seal));
  if (!file && errno == EINVAL) file = Fd(memfd_create(name.c_str(), flags));
  if (!file) fail_errno("cannot create a file in memory");
  return file;
}

bool can_be_sealed(const Fd& file) {
  const int seals = fcntl(file.get(), F_GET_SEALS);
  return seals >= 0 && (seals & F_SEAL_SEAL) == 0;
}

void seal(const Fd& file) {
  if (fcntl(file.get(), F_ADD_SEALS, all_seals) != 0) fail_errno("cannot seal a file in memory");
}

bool is_within_file_size_limit(uint64_t size) {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) != 0 || size <= limit.rlim_cur;
}

Fd make_sealed_file(std::string_view bytes) {
  // Writing would raise SIGXFSZ.
  if (!is_within_file_size_limit(bytes.size()))
    fail("a file in memory is past the limit on a file's size");
  Fd file = make_memory_file("kiln");
  write_all(file.get(), bytes);
  seal(file);
  return file;
}

Fd make_filled_pipe(std::string_view bytes) {
  Pipe pipe;
  if (fcntl(pipe.writer.get(), F_SETPIPE_SZ, bytes.size()) < 0)
    return make_sealed_file(bytes).reopen();
  write_all(pipe.writer.get(), bytes);
  return std::move(pipe.reader);
}

bool is_sealed(const Fd& file) {
  int seals = fcntl(file.get(), F_GET_SEALS);
  // A huge-page memfd can be sealed too, but faults if pages run out.
  return seals >= 0 && (seals & all_seals) == all_seals && file.file_system_type() == TMPFS_MAGIC;
}

// A writer has the lease's holder signalled, and SIGURG is ignored by default.
bool take_read_lease(const Fd& file) {
  return fcntl(file.get(), F_SETSIG, SIGURG) == 0 && fcntl(file.get(), F_SETLEASE, F_RDLCK) == 0;
}

void end_read_lease(const Fd& file) { fcntl(file.get(), F_SETLEASE, F_UNLCK); }

bool is_frozen(const Fd& file) {
  return is_sealed(file) || fcntl(file.get(), F_GETLEASE) == F_RDLCK;
}

// One zero byte more than `size` is reserved, for a file to be mapped over all but that byte.
Mapping::Mapping(size_t size) {
  void* start = mmap(nullptr, size + 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) fail_errno("cannot reserve ", size, " bytes of memory");
  range_ = {static_cast<char*>(start), size};
}

Mapping::~Mapping() {
  if (range_.data() != nullptr) munmap(range_.data(), range_.size() + 1);
}

Mapping Mapping::of_frozen(const Fd& file) {
  Mapping mapping(file.size());
  map_over(mapping.range_, PROT_READ, MAP_PRIVATE, file);
  return mapping;
}

Mapping Mapping::shared(const Fd& file) {
  Mapping mapping(file.size());
  map_over(mapping.range_, PROT_READ | PROT_WRITE, MAP_SHARED, file);
  return mapping;
}

Mapping Mapping::copy_on_write(const Fd& file) {
  Mapping mapping(file.size());
  map_over(mapping.range_, PROT_READ | PROT_WRITE, MAP_PRIVATE, file);
  return mapping;
}

void prepare_heap(size_t bytes, int advice) {
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, -1);
  const std::unique_ptr<void, void (*)(void*)> heap(valloc(bytes), std::free);
  madvise(heap.get(), bytes, advice);
}

std::optional<MappedFile> mapped_file_at(const void* address, std::string_view process) {
  const std::string table = try_read_file(concat("/proc/", process, "/maps")).value_or("");
  const auto wanted = reinterpret_cast<uintptr_t>(address);
  for (std::string_view line : split(table, "\n")) {  // BEGIN-END ... /PATH
    size_t slash = line.find('/');
    if (slash == std::string_view::npos) continue;
    uintptr_t begin = 0;
    uintptr_t end = 0;
    const char* dash = std::from_chars(line.begin(), line.end(), begin, 16).ptr;
    std::from_chars(dash + 1, line.end(), end, 16);
    if (wanted < begin || wanted >= end) continue;
    char* start = const_cast<char*>(static_cast<const char*>(address)) - (wanted - begin);
    return MappedFile{{start, end - begin}, std::string(line.substr(slash))};
  }
  return std::nullopt;
}

}  // namespace kiln
