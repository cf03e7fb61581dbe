// The builds that the daemon runs itself, as its one thread sees them.
#pragma once

#include <functional>
#include <memory>

#include "daemon/sandbox/sandbox.hpp"
#include "daemon/workers.hpp"

namespace kiln::daemon {

class Workshop {
 public:
  using Order = std::shared_ptr<const toolchain::Order>;

  explicit Workshop(Workers& workers) : workers_(workers) {}

  /// Sets up a sandbox that hides `secrets`, and logs how that went. Runs keep the one they have.
  void open(const Settings& settings, std::vector<std::string> secrets);

  /// Null if there is no sandbox.
  [[nodiscard]] const schema::TermsT* terms() const {
    return sandbox_ ? &sandbox_->terms() : nullptr;
  }
  /// "on", or "off: " and why.
  [[nodiscard]] const std::string& state() const { return state_; }

  /// Hashes the order. It gives no key if that failed.
  void identify(Order order, std::function<void(std::optional<Digest>)> then);
  /// There must be a sandbox. Closing the returned descriptor cuts the run short.
  [[nodiscard]] Fd start(Order order, std::function<void(Attempt)> then);

 private:
  Workers& workers_;
  std::shared_ptr<const Sandbox> sandbox_;
  std::string state_;
};

}  // namespace kiln::daemon
