#include "adapters/native/library_watch.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <map>
#include <set>

#include "base/files.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "client/session/fork_safe_channel.hpp"
#include "toolchain/trace/ignored_paths.hpp"
#include "toolchain/trace/trace_paths.hpp"

// NOLINTBEGIN(performance-no-int-to-ptr): the loader's tables give addresses as integers.
namespace kiln::adapters {
namespace {

using Use = LibraryWatch::Use;
using client::fork_mutex;

/// A library may call in while the process exits, so this is never destroyed.
struct Watches {
  std::set<LibraryWatch*> all;
  /// Every name that has been asked for, since a library may ask only once.
  std::set<std::string> variables;
};
Watches& watches() {
  static auto* const only = new Watches;
  return *only;
}
thread_local LibraryWatch* own_watch = nullptr;

void note(int directory, const char* path, Use use) {
  if (path == nullptr || *path == '\0') return;
  const int error = errno;
  const std::string above =
      *path == '/' || directory == AT_FDCWD
          ? ""
          : link_target(concat("/proc/self/fd/", directory)).value_or("") + '/';
  if (own_watch != nullptr) {
    own_watch->note_path(above + path, use);
  } else {
    const std::lock_guard lock(fork_mutex());
    for (LibraryWatch* watch : watches().all) watch->note_path(above + path, use);
  }
  errno = error;
}

// A mode that the caller did not pass is not used, and is in a register either way.
int watched_openat(int directory, const char* path, int flags, mode_t mode) {
  const bool writes = (flags & O_ACCMODE) != O_RDONLY || (flags & O_CREAT) != 0;
  note(directory, path, writes ? Use::write : (flags & O_DIRECTORY) != 0 ? Use::list : Use::look);
  return openat(directory, path, flags, mode);
}
int watched_open(const char* path, int flags, mode_t mode) {
  return watched_openat(AT_FDCWD, path, flags, mode);
}
FILE* watched_fopen(const char* path, const char* mode) {
  note(AT_FDCWD, path, std::strpbrk(mode, "wa+") != nullptr ? Use::write : Use::look);
  return std::fopen(path, mode);
}
int watched_fstatat(int directory, const char* path, struct stat* status, int flags) {
  note(directory, path, Use::look);
  return fstatat(directory, path, status, flags);
}
int watched_stat(const char* path, struct stat* status) {
  return watched_fstatat(AT_FDCWD, path, status, 0);
}
int watched_lstat(const char* path, struct stat* status) {
  return watched_fstatat(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}
// Libraries that were built for glibc before 2.33 call these two.
int watched_xstat(int /*version*/, const char* path, struct stat* status) {
  return watched_stat(path, status);
}
int watched_lxstat(int /*version*/, const char* path, struct stat* status) {
  return watched_lstat(path, status);
}
int watched_access(const char* path, int mode) {
  note(AT_FDCWD, path, Use::look);
  return access(path, mode);
}
char* watched_realpath(const char* path, char* resolved) {
  note(AT_FDCWD, path, Use::look);
  return realpath(path, resolved);
}
DIR* watched_opendir(const char* path) {
  note(AT_FDCWD, path, Use::list);
  return opendir(path);
}
char* watched_getenv(const char* name) {
  const std::lock_guard lock(fork_mutex());
  watches().variables.insert(name);
  return std::getenv(name);
}

void* replacement_for(std::string_view name) {
  auto any = [](auto* function) { return reinterpret_cast<void*>(function); };
  static const std::map<std::string_view, void*> replacements{
      {"open", any(watched_open)},           {"openat", any(watched_openat)},
      {"fopen", any(watched_fopen)},         {"fstatat", any(watched_fstatat)},
      {"stat", any(watched_stat)},           {"lstat", any(watched_lstat)},
      {"__xstat", any(watched_xstat)},       {"__lxstat", any(watched_lxstat)},
      {"access", any(watched_access)},       {"realpath", any(watched_realpath)},
      {"opendir", any(watched_opendir)},     {"getenv", any(watched_getenv)},
      {"secure_getenv", any(watched_getenv)}};
  if (name.ends_with("64")) name.remove_suffix(2);
  const auto found = replacements.find(name);
  return found == replacements.end() ? nullptr : found->second;
}

/// The other functions that open or examine a file by its path.
bool cannot_be_watched(std::string_view name) {
  constexpr auto parts = std::to_array<std::string_view>(
      {"basic_filebuf", "basic_ifstream", "basic_fstream", "St10filesystem", "__open_2",
       "__open64_2", "__openat_2", "__openat64_2", "statx", "faccessat", "__fxstatat", "freopen"});
  return std::ranges::any_of(parts, [&](auto part) { return contains(name, part); });
}

/// The places where the loader has put the addresses that one library imports.
class Imports {
 public:
  explicit Imports(const dl_phdr_info& library) : base_(library.dlpi_addr) {
    for (const ElfW(Phdr) & segment : std::span(library.dlpi_phdr, library.dlpi_phnum)) {
      const uintptr_t start = base_ + segment.p_vaddr;
      if (segment.p_type == PT_GNU_RELRO)
        read_only_ = {page_of(start), page_of(start + segment.p_memsz)};
      if (segment.p_type != PT_DYNAMIC) continue;
      for (const auto* row = reinterpret_cast<const ElfW(Dyn)*>(start); row->d_tag != DT_NULL;
           ++row)
        dynamic_[row->d_tag] = row->d_un.d_ptr;
    }
  }

  bool replace() {
    const auto* symbols = reinterpret_cast<const ElfW(Sym)*>(dynamic_[DT_SYMTAB]);
    const auto* names = reinterpret_cast<const char*>(dynamic_[DT_STRTAB]);
    bool is_whole = true;
    for (const auto& [table, size] : {std::pair(DT_JMPREL, DT_PLTRELSZ), {DT_RELA, DT_RELASZ}}) {
      const std::span relocations(reinterpret_cast<const ElfW(Rela)*>(dynamic_[table]),
                                  dynamic_[size] / sizeof(ElfW(Rela)));
      for (const ElfW(Rela) & relocation : relocations) {
        const size_t index = ELF64_R_SYM(relocation.r_info);
        if (index == 0 || symbols[index].st_shndx != SHN_UNDEF) continue;
        const std::string_view name = names + symbols[index].st_name;
        void* replacement = replacement_for(name);
        is_whole &= replacement != nullptr ? store(base_ + relocation.r_offset, replacement)
                                           : !cannot_be_watched(name);
      }
    }
    return is_whole;
  }

 private:
  static uintptr_t page_of(uintptr_t address) { return address - address % getpagesize(); }

  [[nodiscard]] bool store(uintptr_t slot, void* address) const {
    const bool is_protected = read_only_.first <= slot && slot < read_only_.second;
    auto* page = reinterpret_cast<void*>(page_of(slot));
    if (is_protected && mprotect(page, 1, PROT_READ | PROT_WRITE) != 0) return false;
    std::atomic_ref(*reinterpret_cast<void**>(slot)) = address;
    if (is_protected) mprotect(page, 1, PROT_READ);
    return true;
  }

  uintptr_t base_;
  std::pair<uintptr_t, uintptr_t> read_only_;
  std::map<int64_t, uintptr_t> dynamic_;
};

/// These say only where a compiler keeps its own caches and temporary files, or how it prints.
bool has_no_effect(std::string_view variable) {
  constexpr auto names = std::to_array<std::string_view>(
      {"HOME", "PWD", "TMPDIR", "TMP", "TEMP", "TEMPDIR", "TERM", "COLUMNS", "XDG_CACHE_HOME"});
  return among(variable, names) || variable.starts_with("CUDA_CACHE_");
}

}  // namespace

bool intercept_calls(const std::string& library) {
  struct Search {
    std::optional<std::string> path;
    bool is_intercepted = false;
  } search{real_path(library)};
  // The loader's lock is held meanwhile, so no two threads change a page's protection at once.
  auto visit = [](dl_phdr_info* loaded, size_t /*size*/, void* data) {
    auto& [path, is_intercepted] = *static_cast<Search*>(data);
    if (!path || real_path(loaded->dlpi_name) != path) return 0;
    is_intercepted = Imports(*loaded).replace();
    return 1;
  };
  dl_iterate_phdr(visit, &search);
  return search.is_intercepted;
}

LibraryWatch::LibraryWatch(client::DeclaredInputs& inputs, std::vector<std::string> untraced)
    : inputs_(inputs), untraced_(std::move(untraced)), working_directories_{working_directory()} {
  const std::string logical = normalize_path(environment_value("PWD"));
  if (logical != working_directories_.front() && real_path(logical) == working_directories_.front())
    working_directories_.push_back(logical);
  const std::lock_guard lock(fork_mutex());
  watches().all.insert(this);
  own_watch = this;
}

LibraryWatch::~LibraryWatch() {
  const std::lock_guard lock(fork_mutex());
  watches().all.erase(this);
  own_watch = nullptr;
  for (const std::string& path : written_) {
    if (access(path.c_str(), F_OK) == 0) inputs_.dont_cache(schema::Reason::writes_files, path);
  }
  for (const std::string& name : watches().variables) {
    if (!has_no_effect(name)) inputs_.add_variable(name);
  }
}

bool LibraryWatch::is_own_file(const std::string& path, Use use) {
  const std::lock_guard lock(written_mutex_);
  if (use == Use::write) written_.insert(path);
  return written_.contains(path);
}

void LibraryWatch::note_trace(const schema::Trace& trace) {
  for (const schema::Fact* fact : *trace.facts())
    note_path(fact->path()->str(), fact->listed() ? Use::list : Use::look);
  for (const std::string& path : toolchain::absent_paths(trace)) note_path(path, Use::look);
  const std::lock_guard lock(fork_mutex());
  for (const flatbuffers::String* name : *trace.variables()->names())
    watches().variables.insert(name->str());
}

void LibraryWatch::note_path(const std::string& path, Use use) try {
  using Depth = client::DeclaredInputs::Depth;
  const std::string whole = absolute_path(path);
  if (toolchain::is_ignored(whole) || toolchain::is_in_or_above(whole, untraced_)) return;
  if (contains(whole, "/__nvrtc_auto_pch_")) return;  // NVRTC's own, for one process.
  if (is_within(environment_value("TMPDIR"), whole) || is_own_file(whole, use)) return;
  const Depth depth = use == Use::list ? Depth::listing : Depth::source;
  const std::string normal = normalize_path(path);
  // A compiler puts the working directory before a relative path itself. So a path below that may
  // have been relative or absolute, and must hold both ways.
  for (const std::string& directory : working_directories_) {
    if (normal == directory) return;
    if (!is_within(normal, directory)) continue;
    inputs_.add_path(normal.substr(directory == "/" ? 1 : directory.size() + 1), depth);
  }
  inputs_.add_path(normal, depth);
} catch (const std::exception& error) {
  inputs_.dont_cache(schema::Reason::untraceable, error.what());
}

}  // namespace kiln::adapters
// NOLINTEND(performance-no-int-to-ptr)
