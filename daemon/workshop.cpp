#include "daemon/workshop.hpp"

#include "base/memory.hpp"
#include "cache/key.hpp"
#include "daemon/log.hpp"

namespace kiln::daemon {

void Workshop::open(const Settings& settings, std::vector<std::string> secrets) {
  sandbox_.reset();
  state_ = "off: the settings say so";
  try {
    if (settings.sandbox) sandbox_ = std::make_shared<Sandbox>(settings, std::move(secrets));
  } catch (const std::runtime_error& error) {
    state_ = concat("off: ", error.what());
  }
  if (sandbox_) state_ = "on";
  log(sandbox_ || !settings.sandbox ? Level::info : Level::warning, "the sandbox is ", state_,
      sandbox_ ? "" : ". Callers run their own compilers, and users share no results");
}

void Workshop::identify(Order order, std::function<void(std::optional<Digest>)> then) {
  auto key = std::make_shared<std::optional<Digest>>();
  workers_.run(
      Lane::building,
      [order = std::move(order), key] {
        *key = cache::key_of_order(order->encoded, Mapping::of_sealed(order->pack).bytes());
      },
      [key, then = std::move(then)] { then(*key); });
}

Fd Workshop::start(Order order, std::function<void(Attempt)> then) {
  Pipe cancel;
  auto attempt = std::make_shared<Attempt>(Attempt{.reason = "cannot be sent"});
  workers_.run(
      Lane::building,
      [sandbox = sandbox_, order = std::move(order), attempt,
       watched = std::make_shared<Fd>(std::move(cancel.reader))] {
        *attempt = sandbox->run(*order, watched->get());
      },
      [attempt, then = std::move(then)] { then(std::move(*attempt)); });
  return std::move(cancel.writer);
}

}  // namespace kiln::daemon
