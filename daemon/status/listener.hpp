// A read-only HTTP server. It has a thread of its own, so that no visitor can hold up a build. Only
// listener.cpp knows of Beast.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/settings.hpp"

namespace kiln::daemon {

struct Document {
  std::string type;
  std::string body;
};

class Listener {
 public:
  using Site = std::function<std::optional<Document>(std::string_view path)>;

  /// Throws if it cannot listen there. `site` is called on the listener's thread.
  Listener(const Endpoint& endpoint, Site site);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  /// With the port that the system chose, if it was asked to.
  [[nodiscard]] const Endpoint& endpoint() const { return endpoint_; }

 private:
  class State;
  Endpoint endpoint_;
  std::unique_ptr<State> state_;
};

}  // namespace kiln::daemon
