#include "daemon/status/monitor.hpp"

#include "daemon/farm/host.hpp"
#include "daemon/log.hpp"
#include "daemon/status/documents.hpp"

namespace kiln::daemon {

using Clock = std::chrono::steady_clock;

void Monitor::reconfigure() {
  if (std::exchange(wanted_, services_.settings.http) == wanted_ && listener_) return;
  listener_.reset();
  services_.http_state.clear();
  if (!wanted_) return;
  observe();
  try {
    listener_.emplace(*wanted_, [this](std::string_view path) { return document_at(path); });
    services_.http_state = concat("http://", listener_->endpoint().text(), '/');
  } catch (const std::runtime_error& error) {
    services_.http_state = concat("off: ", error.what());
  }
  log(listener_ ? Level::info : Level::error, "the status page is ", listener_ ? "at " : "",
      services_.http_state);
}

void Monitor::observe() {
  if (!wanted_) return;
  count_workers();
  cache::Counters totals = services_.totals();
  totals.insert(farm_.begin(), farm_.end());
  const std::lock_guard lock(mutex_);
  history_.add(cache::now(), totals);
  totals_ = std::move(totals);
}

void Monitor::count_workers() {
  const auto farm = services_.workshop.farm();
  if (!farm) return farm_.clear();
  if (Clock::now() < next_count_) return;
  next_count_ = Clock::time_point::max();
  auto counts = std::make_shared<cache::Counters>();
  auto count = [farm, counts] {
    try {
      *counts = farm->count_workers();
    } catch (const std::runtime_error& error) {
      log(Level::debug, error.what());
    }
  };
  services_.workers.run(Lane::building, count, [this, counts] {
    farm_ = *counts;
    farm_["farm_up"] = counts->empty() ? 0 : 1;
    next_count_ = Clock::now() + std::chrono::seconds(5);
  });
}

std::optional<Document> Monitor::document_at(std::string_view path) {
  std::unique_lock lock(mutex_);
  const cache::Counters totals = totals_;
  const History history = history_;
  lock.unlock();
  if (path == "/metrics")
    return Document{"text/plain; version=0.0.4; charset=utf-8", render_metrics(totals)};
  if (path == "/")
    return Document{"text/html; charset=utf-8", render_page(totals, history.samples())};
  return std::nullopt;
}

}  // namespace kiln::daemon
