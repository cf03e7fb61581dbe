// Files that cannot change, such as sealed in-memory files (memfds), and memory mappings of files.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "base/descriptor.hpp"

namespace kiln {

/// An empty memfd that can be sealed.
Fd make_memory_file(const std::string& name);
/// Whether make_memory_file() made it, and it has yet to be sealed.
bool can_be_sealed(const Fd& file);
/// Makes a memfd immutable. Outputs travel between processes as sealed files.
void seal(const Fd& file);
Fd make_sealed_file(std::string_view bytes);
/// Whether this process may write so large a file. The limit holds for memfds too.
bool is_within_file_size_limit(uint64_t size);
/// Something to read `bytes` from once: a pipe if one can hold them, and otherwise a memfd.
Fd make_filled_pipe(std::string_view bytes);
/// Whether `file` is a sealed memfd, which can be read without blocking, faulting or racing.
bool is_sealed(const Fd& file);

/// Takes the kernel's read lease on a file of this user's that is open only for reading. Whoever
/// then opens it for writing waits until each copy of this descriptor has closed, or for 45 s.
/// False, with errno set, if it cannot be had; that is EAGAIN if the file has a writer.
bool take_read_lease(const Fd& file);
/// Ends it for every copy of the descriptor.
void end_read_lease(const Fd& file);
/// Whether the file is sealed, or no writer has come since its read lease was taken.
bool is_frozen(const Fd& file);

/// Owns a range of mapped memory.
class Mapping {
 public:
  Mapping() = default;
  Mapping(Mapping&& other) noexcept : range_(std::exchange(other.range_, {})) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(range_, other.range_);
    return *this;
  }
  ~Mapping();

  /// The whole of a frozen file, read-only. A NUL byte follows it.
  static Mapping of_frozen(const Fd& file);
  /// The whole of a file of fixed size, writable and shared with others who map it.
  static Mapping shared(const Fd& file);
  /// The whole of any file. What is written stays in this process.
  static Mapping copy_on_write(const Fd& file);

  [[nodiscard]] char* data() const { return range_.data(); }
  [[nodiscard]] std::string_view bytes() const { return {range_.data(), range_.size()}; }

 private:
  explicit Mapping(size_t size);
  std::span<char> range_;
};

/// For a short process that would spend its time on page faults: grows the heap by `bytes`, up to
/// 30 MiB, gives `madvise` this advice for them, and has `malloc` keep all that it gets.
void prepare_heap(size_t bytes, int advice);

struct MappedFile {
  std::span<char> range;
  std::string path;
};
/// The file that a process, by default this one, has mapped at `address`.
std::optional<MappedFile> mapped_file_at(const void* address, std::string_view process = "self");

}  // namespace kiln
