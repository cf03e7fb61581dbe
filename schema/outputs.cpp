#include "schema/outputs.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <ctime>

#include "base/error.hpp"
#include "base/memory.hpp"
#include "base/scratch_buffer.hpp"
#include "schema/codec.hpp"

namespace kiln::schema {
namespace {

bool has_own_file(const Output& output) { return output.file() < max_output_files - 1; }

/// The nanoseconds of a marked file's mtime. Its seconds stay true, for tools that purge old files.
constexpr long stored_mark = 1;

/// Call after reading a file that may not be sealed.
void require_intact(const Fd& file) {
  if (!is_frozen(file) && !is_marked_as_stored(file)) fail("a result was damaged as it was served");
}

}  // namespace

OutputT& add_output(ReportT& report, std::vector<Fd>& files, std::string name,
                    std::string_view bytes) {
  if (files.size() < max_output_files) files.push_back(make_memory_file("kiln"));
  OutputT& output = *report.outputs.emplace_back(std::make_unique<OutputT>());
  output.name = std::move(name);
  output.file = files.size() - 1;
  output.offset = files.back().size();
  output.size = bytes.size();
  write_all(files.back().get(), bytes);
  return output;
}

Fd take_output(const Output& output, std::span<Fd> files) {
  if (output.file() >= files.size()) reject("report");
  Fd& file = files[output.file()];
  if (has_own_file(output) && (output.size() <= always_sealed_bytes || is_frozen(file)))
    return std::move(file);
  if (!is_within_file_size_limit(output.size()))
    fail("a result is past the limit on a file's size");
  Fd copy = make_memory_file("kiln");
  copy_output(file, copy, output.offset(), output.size());
  if (copy.size() != output.size()) reject("report");
  seal(copy);
  return copy;
}

std::string read_output(const Output& output, std::span<const Fd> files) {
  if (output.file() >= files.size()) reject("report");
  const Fd& file = files[output.file()];
  if (output.size() > file.size()) reject("report");
  std::string bytes(output.size(), '\0');
  for (size_t done = 0; done < bytes.size();) {
    const auto offset = static_cast<off_t>(output.offset() + done);
    const ssize_t count =
        uninterrupted([&] { return pread(file.get(), &bytes[done], bytes.size() - done, offset); });
    if (count <= 0) reject("report");
    done += count;
  }
  require_intact(file);
  return bytes;
}

Fd take_output_to_copy(const Output& output, std::span<Fd> files) {
  return output.file() < files.size() && has_own_file(output) ? std::move(files[output.file()])
                                                              : take_output(output, files);
}

void copy_output(const Fd& from, const Fd& to, uint64_t offset, uint64_t size) {
  const uint64_t expected = std::min(size, from.size());
  const bool is_large = expected > always_sealed_bytes;
  if (is_large) to.reserve(expected);
  // Within one file system the kernel copies by itself, or shares the blocks if it can.
  for (auto at = static_cast<off64_t>(offset); is_large && size != 0;) {
    const ssize_t count =
        copy_file_range(from.get(), &at, to.get(), nullptr, std::min<uint64_t>(size, 1 << 30), 0);
    if (count <= 0) break;
    offset += count;
    size -= count;
  }
  const ScratchBuffer piece(64 << 10);
  for (bool has_more = true; has_more;) {
    const size_t wanted = std::min<uint64_t>(piece.size(), size);
    const ssize_t count = pread(from.get(), piece.data(), wanted, static_cast<off_t>(offset));
    if (count < 0) fail_errno("cannot read a result");
    write_all(to.get(), {piece.data(), static_cast<size_t>(count)});
    offset += count;
    size -= count;
    has_more = static_cast<size_t>(count) == piece.size();
  }
  require_intact(from);
}

void mark_as_stored(const Fd& file) {
  const std::array<timespec, 2> times{{{0, UTIME_OMIT}, {time(nullptr), stored_mark}}};
  futimens(file.get(), times.data());
}

bool is_marked_as_stored(const Fd& file) {
  struct stat status{};
  return fstat(file.get(), &status) == 0 && status.st_mtim.tv_nsec == stored_mark;
}

}  // namespace kiln::schema
