// The `#include` lines that a source begins with, and whether GCC may take them precompiled.
//
// GCC loads NAME.gch in place of a source's first header. Kiln's holds all the leading headers, so
// the other lines must then have no effect. It holds no warnings, and not every pragma's state.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/digest.hpp"
#include "schema/job_generated.h"

namespace kiln::toolchain {

/// The operands of a source's leading `#include` lines, with their quotes or angle brackets.
std::vector<std::string> leading_includes(std::string_view source);

/// Whether the output of LeadingHeaders::probing_job() shows that precompiling changes nothing.
/// `text_of_header` gives all the headers with some base name.
bool is_safe_to_precompile(std::string_view preprocessed,
                           const std::function<std::string(std::string_view)>& text_of_header);

class LeadingHeaders {
 public:
  /// Nothing unless GCC builds one C or C++ source with portable paths and understood options, and
  /// that source begins with a header. `job` must outlive the result.
  static std::optional<LeadingHeaders> of(const schema::JobT& job);

  /// Equal for the jobs that can share a precompiled header, if its trace holds.
  [[nodiscard]] Digest key() const;
  /// The name of the first header.
  [[nodiscard]] std::string first() const;
  /// Whether a header is found beside the source, where the other jobs' would not be.
  [[nodiscard]] bool is_shadowed() const;

  // These run with no descriptor of the caller's, and have one output, in their staging area.
  [[nodiscard]] schema::JobT probing_job() const;
  [[nodiscard]] schema::JobT precompiling_job() const;
  /// The caller's own compile.
  [[nodiscard]] schema::JobT trial_job() const;

 private:
  explicit LeadingHeaders(const schema::JobT& job) : job_(&job) {}
  [[nodiscard]] std::string text() const;
  [[nodiscard]] schema::JobT header_job(std::string text, std::vector<std::string> step) const;

  const schema::JobT* job_;
  std::vector<std::string> includes_;
  std::vector<std::string> options_;  ///< Patterns: all arguments but the source and the output.
  std::string language_;              ///< As `-x` takes it.
  std::string source_directory_;      ///< Empty for a source that came as text.
};

}  // namespace kiln::toolchain
