#include "cache/store_directory.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <charconv>
#include <cstdio>

#include "base/error.hpp"
#include "base/files.hpp"

namespace kiln::cache {
namespace {

constexpr std::string_view format_prefix = "kiln store ";

}  // namespace

StoreDirectory::StoreDirectory(std::string path) : path_(std::move(path)) {
  if (file_system_of(path_) == FileSystem::network) {
    fail("the store ", path_, " is on a network file system such as NFS, where its index and its ",
         "lock are not safe. Choose a local directory with KILN_DIR or --store");
  }
  make_directories(path_);
  lock_ = open_file(path_, O_RDONLY | O_DIRECTORY);
  if (flock(lock_.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno == EWOULDBLOCK) throw StoreInUse("another daemon is using the store " + path_);
    fail_errno("cannot lock the store ", path_);
  }
  check_format();
}

void StoreDirectory::check_format() const {
  const std::string file = *this / "format";
  const auto text = try_read_file(file);
  if (!text && errno != ENOENT) fail_errno("cannot read ", file);
  if (!text || text->empty()) {  // Empty: the last start was cut short here.
    for (const std::string& name : names_in(path_)) {
      if (name == "lost+found" || name == "format") continue;
      fail(path_, " is not a Kiln store: it holds ", name, ", and no format is recorded");
    }
    const Fd created = open_file(file, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    write_all(created.get(), concat(format_prefix, store_format, '\n'));
    fsync(created.get());
    return;
  }

  unsigned format = 0;
  if (text->starts_with(format_prefix)) {
    std::from_chars(text->data() + format_prefix.size(), text->data() + text->size(), format);
  }
  if (format == 0) fail(path_, " is not a Kiln store: ", file, " is not recognised");
  if (format > store_format) {
    fail("the store ", path_, " has format ", format, ", from a newer version of Kiln. This is ",
         "Kiln " KILN_VERSION ", which reads format ", store_format,
         ". Upgrade Kiln, or choose another directory");
  }
}

std::string StoreDirectory::operator/(std::string_view name) const {
  return concat(path_, '/', name);
}

bool StoreDirectory::is_in_place() const {
  struct stat held{};
  struct stat named{};
  return fstatat(lock_.get(), "format", &held, 0) == 0 &&
         stat((*this / "format").c_str(), &named) == 0 && held.st_ino == named.st_ino;
}

uint64_t StoreDirectory::free_bytes() const {
  struct statvfs status{};
  return fstatvfs(lock_.get(), &status) == 0 ? status.f_bavail * status.f_frsize : 0;
}

void StoreDirectory::set_aside(std::string_view name) const {
  const std::string path = *this / name;
  if (std::rename(path.c_str(), aside(path).c_str()) != 0) fail_errno("cannot move ", path);
}

}  // namespace kiln::cache
