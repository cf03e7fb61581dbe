// One job in a kiln-run process.
#pragma once

#include <optional>
#include <variant>

#include "client/link.hpp"
#include "toolchain/run/errand.hpp"

namespace kiln::client {

/// Destroying it ends the compiler, if that still runs.
class Runner {
 public:
  /// `memo` may be null. If kiln-run cannot be started, that shows in collect().
  Runner(schema::ErrandT errand, const Fd* memo);

  [[nodiscard]] bool is_traced() const { return errand_.job->tracer != schema::Tracer::none; }
  /// Becomes readable when there is something to collect. Negative if that is so already.
  [[nodiscard]] int descriptor() const { return link_ ? link_->socket().get() : -1; }

  /// An order only if the errand had terms. Should kiln-run fail, this runs the compiler without
  /// it, or throws if the launcher would do better by itself.
  std::variant<toolchain::Finished, toolchain::Order> collect();

 private:
  void give_up(const std::exception& error);

  schema::ErrandT errand_;
  std::optional<Child> child_;  // Waited for only after the link has closed.
  std::optional<Link> link_;
  std::string trouble_;  ///< Why there is no link.
};

}  // namespace kiln::client
