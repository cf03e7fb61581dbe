// What a sandbox sees of the machine, and the bubblewrap command that makes it so.
#pragma once

#include <string>
#include <vector>

#include "base/process.hpp"
#include "toolchain/order/order.hpp"

namespace kiln::daemon {

/// The system's toolchains, `more_roots`, and kiln-run.
std::vector<std::string> sandbox_roots(const std::vector<std::string>& more_roots);

class View {
 public:
  /// It shows sandbox_roots(), less the daemon's own `secrets` should any lie
  /// there. Throws if a program that it needs is missing.
  View(const std::vector<std::string>& more_roots, std::vector<std::string> secrets);

  [[nodiscard]] const std::vector<std::string>& roots() const { return roots_; }
  /// Starts `kiln-run --sandboxed`, in namespaces of its own, on an empty root that it may fill.
  [[nodiscard]] Launch command(const toolchain::SandboxLimits& limits) const;

 private:
  std::string runner_;
  std::vector<std::string> prefix_;
  std::vector<std::string> roots_;
  std::vector<std::string> secrets_;
};

}  // namespace kiln::daemon
