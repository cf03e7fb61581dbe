// The bytes of one output, on their way into a result.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/memory.hpp"
#include "schema/action_generated.h"

namespace kiln::toolchain {

/// A large file is read straight into the memfd in which it will usually travel.
class OutputBytes {
 public:
  OutputBytes() = default;
  explicit OutputBytes(std::string text) : text_(std::move(text)) {}
  /// Nothing if the file cannot be read. With `may_lend`, a very large one is not copied at all.
  static std::optional<OutputBytes> read(const std::string& path, bool may_lend = false);

  [[nodiscard]] std::string_view view() const { return file_ ? mapping_.bytes() : text_; }
  /// As schema::add_output.
  schema::OutputT& add_to(schema::ReportT& report, std::vector<Fd>& files, std::string name) const;

 private:
  std::string text_;
  Fd file_;
  Mapping mapping_;
};

}  // namespace kiln::toolchain
