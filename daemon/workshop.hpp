// The builds that callers do not run, in the sandbox or on the farm, as the daemon's one thread
// sees them.
#pragma once

#include <functional>
#include <memory>

#include "cache/attestation.hpp"
#include "daemon/sandbox/sandbox.hpp"
#include "daemon/workers.hpp"

namespace kiln::farm {
class Host;
}

namespace kiln::daemon {

class Workshop {
 public:
  using Order = std::shared_ptr<const toolchain::Order>;
  using Then = std::function<void(Attempt)>;

  enum class BadFarm { throws, is_left_out };

  explicit Workshop(Workers& workers) : workers_(workers) {}

  /// Joins the settings' farm, if any. A system daemon also sets up a sandbox that hides `secrets`,
  /// and logs how that went. If it throws, it has changed nothing. Runs keep what they
  /// began with.
  void open(const Settings& settings, bool system, std::vector<std::string> secrets,
            BadFarm bad_farm);

  [[nodiscard]] bool has_sandbox() const { return sandbox_ != nullptr; }
  [[nodiscard]] bool has_farm() const { return farm_ != nullptr; }
  [[nodiscard]] const std::shared_ptr<farm::Host>& farm() const { return farm_; }
  /// Null if there is neither.
  [[nodiscard]] const schema::TermsT* terms() const {
    return sandbox_ || farm_ ? &terms_ : nullptr;
  }
  /// "on", or "off: " and why. Empty for a private daemon.
  [[nodiscard]] const std::string& state() const { return state_; }
  /// The same. Empty if no farm is set.
  [[nodiscard]] const std::string& farm_state() const { return farm_state_; }
  /// The workers whose results are served.
  [[nodiscard]] const cache::Keyring& keyring() const { return keyring_; }

  /// Hashes the order. It gives no key if that failed.
  void identify(Order order, std::function<void(std::optional<Digest>)> then);
  /// Closing the descriptor that either returns cuts the run short.
  [[nodiscard]] Fd start_here(Order order, Then then);
  [[nodiscard]] Fd start_on_farm(Order order, const Digest& key, std::vector<Digest> rejected,
                                 Then then);

 private:
  void join_farm(const Settings& settings);
  Fd start(std::function<Attempt(int cancel)> work, Then then);

  Workers& workers_;
  std::shared_ptr<const Sandbox> sandbox_;
  std::shared_ptr<farm::Host> farm_;
  cache::Keyring keyring_;
  schema::TermsT terms_;
  std::string state_;
  std::string farm_state_;
};

}  // namespace kiln::daemon
