#include "daemon/workshop.hpp"

#include "base/memory.hpp"
#include "cache/key.hpp"
#include "daemon/farm/host.hpp"
#include "daemon/log.hpp"

namespace kiln::daemon {

void Workshop::join_farm(const Settings& settings) {
  cache::Keyring keyring;
  if (!settings.farm.empty()) keyring = farm::Membership::load(settings.farm).workers;
  for (const std::string& key : settings.trusted_keys) cache::add_key(keyring, key);
  const bool uses_farm = !settings.farm.empty() && settings.sandbox;
  farm_ = uses_farm ? std::make_shared<farm::Host>(settings,
                                                   sandbox_roots(settings.toolchain_roots), keyring)
                    : nullptr;
  farm_state_ = uses_farm ? "on" : "";
  keyring_ = std::move(keyring);
}

void Workshop::open(const Settings& settings, bool system, std::vector<std::string> secrets,
                    BadFarm bad_farm) {
  try {
    join_farm(settings);
  } catch (const std::runtime_error& error) {
    if (bad_farm == BadFarm::throws) throw;
    farm_state_ = concat("off: ", error.what());
    log(Level::error, "the farm is ", farm_state_);
  }

  sandbox_.reset();
  if (system) {
    state_ = "off: the settings say so";
    if (!settings.farm.empty()) secrets.push_back(settings.farm);
    try {
      if (settings.sandbox) sandbox_ = std::make_shared<Sandbox>(settings, std::move(secrets));
    } catch (const std::runtime_error& error) {
      state_ = concat("off: ", error.what());
    }
    if (sandbox_) state_ = "on";
    log(sandbox_ || !settings.sandbox ? Level::info : Level::warning, "the sandbox is ", state_,
        sandbox_ ? "" : ". Callers run their own compilers, and users share no results");
  }
  if (terms() == nullptr) return;
  terms_.roots = sandbox_roots(settings.toolchain_roots);
  terms_.max_bytes = settings.sandbox_file_size;
  terms_.time_limit = std::min(settings.sandbox_time_limit, settings.time_limit).count();
  terms_.remote = has_farm();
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

Fd Workshop::start_here(Order order, Then then) {
  return start([sandbox = sandbox_,
                order = std::move(order)](int cancel) { return sandbox->run(*order, cancel); },
               std::move(then));
}

Fd Workshop::start_on_farm(Order order, const Digest& key, std::vector<Digest> rejected,
                           Then then) {
  return start([farm = farm_, order = std::move(order), key, rejected = std::move(rejected)](
                   int cancel) { return farm->build(*order, key, rejected, cancel); },
               std::move(then));
}

Fd Workshop::start(std::function<Attempt(int cancel)> work, Then then) {
  Pipe cancel;
  auto attempt = std::make_shared<Attempt>(Attempt{.reason = "cannot be sent"});
  workers_.run(
      Lane::building,
      [work = std::move(work), attempt, watched = std::make_shared<Fd>(std::move(cancel.reader))] {
        *attempt = work(watched->get());
      },
      [attempt, then = std::move(then)] { then(std::move(*attempt)); });
  return std::move(cancel.writer);
}

}  // namespace kiln::daemon
