// Ownership of file descriptors, and whole reads and writes.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

namespace kiln {

/// Owns a descriptor, or nothing. Kiln opens all of its descriptors close-on-exec.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int number) : number_(number) {}
  Fd(Fd&& other) noexcept : number_(other.release()) {}
  Fd& operator=(Fd&& other) noexcept {
    Fd old(std::exchange(number_, other.release()));
    return *this;
  }
  ~Fd();

  [[nodiscard]] int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }
  int release() { return std::exchange(number_, -1); }

  [[nodiscard]] Fd duplicate() const;
  /// The same file opened again for reading, with an offset of its own.
  [[nodiscard]] Fd reopen() const;
  [[nodiscard]] uint64_t size() const;
  /// The magic number that `statfs` gives, or zero.
  [[nodiscard]] uint32_t file_system_type() const;
  /// Says that this much is about to be appended. ext4 then writes it a quarter faster.
  void reserve(uint64_t bytes) const;

 private:
  int number_ = -1;
};

/// An empty Fd, with errno set, when the file cannot be opened.
Fd try_open(const std::string& path, int flags, mode_t mode = 0);
Fd open_file(const std::string& path, int flags, mode_t mode = 0);

struct Pipe {
  Pipe();
  Fd reader;
  Fd writer;
};

/// Reads from the current offset to the end.
std::string read_all(const Fd& file);
/// Passes the whole file to `sink` in pieces, and says whether all of it could be read.
bool read_pieces(const Fd& file, const std::function<void(std::string_view)>& sink);
void write_all(int descriptor, std::string_view bytes);
/// The same for a descriptor that another program opened, and may have made non-blocking. Gives the
/// error, or zero.
int write_to_stream(int descriptor, std::string_view bytes);

}  // namespace kiln
