#include "base/descriptor.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <array>

#include "base/error.hpp"

namespace kiln {

Fd::~Fd() {
  if (number_ < 0) return;
  int earlier = errno;
  close(number_);
  errno = earlier;
}

Fd Fd::duplicate() const {
  Fd copy(fcntl(number_, F_DUPFD_CLOEXEC, 3));
  if (!copy) fail_errno("cannot duplicate a descriptor");
  return copy;
}

Fd Fd::reopen() const { return open_file(concat("/proc/self/fd/", number_), O_RDONLY); }

uint64_t Fd::size() const {
  struct stat status{};
  if (fstat(number_, &status) != 0) fail_errno("cannot get a file's size");
  return status.st_size;
}

uint32_t Fd::file_system_type() const {
  struct statfs system{};
  return fstatfs(number_, &system) == 0 ? system.f_type : 0;
}

void Fd::reserve(uint64_t bytes) const {
  // Btrfs would not compress the file, and XFS would take room that a reflink does not need.
  if (file_system_type() != EXT4_SUPER_MAGIC) return;
  fallocate(number_, FALLOC_FL_KEEP_SIZE, static_cast<off_t>(size()), static_cast<off_t>(bytes));
}

Fd try_open(const std::string& path, int flags, mode_t mode) {
  return Fd(uninterrupted([&] { return open(path.c_str(), flags | O_CLOEXEC | O_NOCTTY, mode); }));
}

Fd open_file(const std::string& path, int flags, mode_t mode) {
  Fd file = try_open(path, flags, mode);
  if (!file) fail_errno("cannot open ", path);
  return file;
}

Pipe::Pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_errno("cannot make a pipe");
  reader = Fd(ends[0]);
  writer = Fd(ends[1]);
}

std::string read_all(const Fd& file) {
  std::string bytes(file.size() + 512, '\0');
  for (size_t used = 0;;) {
    if (used == bytes.size()) bytes.resize(used * 2);
    ssize_t count =
        uninterrupted([&] { return read(file.get(), bytes.data() + used, bytes.size() - used); });
    if (count < 0) fail_errno("cannot read");
    used += count;
    if (count == 0) {
      bytes.resize(used);
      return bytes;
    }
  }
}

bool read_pieces(const Fd& file, const std::function<void(std::string_view)>& sink) {
  std::array<char, 64 << 10> buffer;
  for (off_t at = 0;;) {
    const auto size =
        uninterrupted([&] { return pread(file.get(), buffer.data(), buffer.size(), at); });
    if (size <= 0) return size == 0;
    sink({buffer.data(), static_cast<size_t>(size)});
    at += size;
  }
}

void write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    ssize_t count = uninterrupted([&] { return write(descriptor, bytes.data(), bytes.size()); });
    if (count < 0) fail_errno("cannot write");
    bytes.remove_prefix(count);
  }
}

int write_to_stream(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor, bytes.data(), bytes.size());
    if (count < 0 && errno != EAGAIN && errno != EINTR) return errno;
    pollfd room{descriptor, POLLOUT, 0};
    count < 0 ? void(poll(&room, 1, -1)) : bytes.remove_prefix(count);
  }
  return 0;
}

}  // namespace kiln
