// What a sandbox sees of the machine, and the bubblewrap command that makes it so.
#pragma once

#include <string>
#include <vector>

#include "base/process.hpp"
#include "toolchain/package/sandbox_limits.hpp"

namespace kiln::daemon {

/// The sandbox does not work on this machine.
struct SandboxError : std::runtime_error {
  SandboxError(const std::string& why, std::string_view how_to_fix)
      : std::runtime_error(concat(why, ". ", how_to_fix)), cause(why), remedy(how_to_fix) {}

  std::string cause;
  std::string remedy;
};

/// The paths that a sandbox shows: the system's toolchains, `more_roots`, and kiln-run with its
/// library.
std::vector<std::string> sandbox_roots(const std::vector<std::string>& more_roots);

class SandboxMounts {
 public:
  /// Shows sandbox_roots(), but hides any `secrets` within them. Throws if a program is missing.
  SandboxMounts(const std::vector<std::string>& more_roots, std::vector<std::string> secrets);

  [[nodiscard]] const std::vector<std::string>& roots() const { return roots_; }
  /// The command that runs `kiln-run --sandboxed` in new namespaces, on an empty, writable root.
  [[nodiscard]] Launch command(const toolchain::SandboxLimits& limits) const;

 private:
  std::string runner_;
  std::vector<std::string> prefix_;
  std::vector<std::string> roots_;
  std::vector<std::string> secrets_;
};

}  // namespace kiln::daemon
