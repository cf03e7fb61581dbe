// What the daemon and kiln-run agree on about a sandbox.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/text.hpp"
#include "base/units.hpp"
#include "schema/packed_job.hpp"

namespace kiln::toolchain {

inline constexpr const char* nowhere = "/nonexistent";  ///< A path that no sandbox has.
/// Holds those of a launcher's outputs whose paths are not in the key.
inline constexpr std::string_view sandbox_outputs = "/kiln-outputs";

/// What a sandboxed run may use. The limits reach kiln-run as its arguments.
struct SandboxLimits {
  Duration time;
  uint64_t memory;
  uint64_t processes;
  uint64_t file_size;

  [[nodiscard]] std::vector<std::string> words() const {
    return {concat(time.count()), concat(memory), concat(processes), concat(file_size)};
  }
  static SandboxLimits parse(std::span<const std::string> words) {
    auto number = [&](size_t at) { return std::stoull(at < words.size() ? words[at] : ""); };
    return {Duration(number(0)), number(1), number(2), number(3)};
  }
};

}  // namespace kiln::toolchain
