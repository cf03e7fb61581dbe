#include "toolchain/trace/output_bytes.hpp"

#include <fcntl.h>
#include <sys/sendfile.h>

#include <stdexcept>

#include "base/error.hpp"
#include "base/files.hpp"
#include "schema/outputs.hpp"

namespace kiln::toolchain {
namespace {

Fd copy_to_memory(const Fd& source) {
  Fd copy = make_memory_file("kiln");
  for (ssize_t count = 1; count != 0;) {
    count = uninterrupted([&] { return sendfile(copy.get(), source.get(), nullptr, 1 << 30); });
    if (count < 0) fail_errno("cannot read an output");
  }
  return copy;
}

}  // namespace

std::optional<OutputBytes> OutputBytes::read(const std::string& path, bool may_lend) try {
  Fd source = open_file(path, O_RDONLY);
  if (source.size() < schema::always_sealed_bytes) return OutputBytes(read_all(source));
  OutputBytes bytes;
  const bool is_lent = may_lend && source.size() > schema::always_published_sealed_bytes &&
                       file_system_of(source.get()) == FileSystem::local && take_read_lease(source);
  bytes.file_ = is_lent ? std::move(source) : copy_to_memory(source);
  bytes.mapping_ = Mapping::copy_on_write(bytes.file_);
  return bytes;
} catch (const std::runtime_error&) {
  return std::nullopt;
}

schema::OutputT& OutputBytes::add_to(schema::ReportT& report, std::vector<Fd>& files,
                                     std::string name) const {
  if (!file_ || files.size() + 1 >= schema::max_output_files)
    return add_output(report, files, std::move(name), view());
  schema::OutputT& output = add_output(report, files, std::move(name), "");
  output.size = view().size();
  files.back() = file_.duplicate();
  return output;
}

}  // namespace kiln::toolchain
