#include "schema/outputs.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <tuple>

#include "base/error.hpp"
#include "base/memory.hpp"
#include "base/scratch_buffer.hpp"
#include "schema/codec.hpp"

namespace kiln::schema {
namespace {

bool has_own_file(const Output& output) { return output.file() < max_output_files - 1; }

/// The ctime is left out, since eviction changes it and does no harm.
auto version_of(const Fd& file) {
  struct stat status{};
  if (fstat(file.get(), &status) != 0) fail_errno("cannot read a result");
  return std::tuple(status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

Fd sealed_copy_of(const Fd& file) {
  Fd copy = make_memory_file("kiln");
  copy_output(file, copy);
  seal(copy);
  return copy;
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
  if ((!has_own_file(output) || output.size() > always_sealed_bytes) && !is_sealed(file))
    file = sealed_copy_of(file);
  if (has_own_file(output)) return std::move(file);
  const Mapping shared = Mapping::of_sealed(file);
  const std::string_view bytes = shared.bytes();
  if (output.offset() > bytes.size() || output.size() > bytes.size() - output.offset())
    reject("report");
  return make_sealed_file(bytes.substr(output.offset(), output.size()));
}

Fd take_output_to_copy(const Output& output, std::span<Fd> files) {
  return output.file() < files.size() && has_own_file(output) ? std::move(files[output.file()])
                                                              : take_output(output, files);
}

// Avoids mmap, since unmapping interrupts the processor that ran the batch stat check's thread.
void copy_output(const Fd& from, const Fd& to) {
  const auto before = version_of(from);
  const ScratchBuffer piece(64 << 10);
  for (off_t at = 0;;) {
    const ssize_t count = pread(from.get(), piece.data(), piece.size(), at);
    if (count < 0) fail_errno("cannot read a result");
    write_all(to.get(), {piece.data(), static_cast<size_t>(count)});
    if (static_cast<size_t>(count) < piece.size()) break;
    at += count;
  }
  if (version_of(from) != before) fail("a result changed while it was being copied");
}

}  // namespace kiln::schema
