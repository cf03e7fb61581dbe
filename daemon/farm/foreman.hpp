// Sees one of the farm's jobs through on a worker, from its letter to a signed result.
#pragma once

#include <atomic>
#include <list>
#include <mutex>
#include <unordered_map>

#include "daemon/farm/bus.hpp"
#include "daemon/sandbox/sandbox.hpp"

namespace kiln::farm {

/// For any number of threads.
class Foreman {
 public:
  /// Throws if there is no signing key, or the sandbox does not work.
  explicit Foreman(const Settings& settings);

  [[nodiscard]] const std::vector<std::string>& roots() const { return sandbox_.terms().roots; }
  [[nodiscard]] uint64_t compiles() const { return compiles_; }

  /// If this throws, or `cancel` becomes readable, the job goes to another worker.
  void attend(Bus& bus, const std::string& queue, const Letter& letter, int cancel);

 private:
  using Input = std::pair<Digest, std::shared_ptr<const std::string>>;

  schema::NewsT produce(Bus& bus, const std::string& topic, const schema::FarmJobT& job,
                        int cancel);
  std::optional<toolchain::Order> gather(Bus& bus, const schema::FarmJobT& job);
  std::shared_ptr<const std::string> input(Bus& bus, const schema::Part& part);
  std::string publish(Bus& bus, const schema::FarmJobT& job, const daemon::Build& build) const;

  cache::Signer signer_;
  daemon::Sandbox sandbox_;
  std::atomic<uint64_t> compiles_ = 0;

  // The inputs that were used last, so that each is fetched once.
  std::mutex mutex_;
  uint64_t max_kept_bytes_;
  uint64_t kept_bytes_ = 0;
  std::list<Input> recent_first_;
  std::unordered_map<Digest, std::list<Input>::iterator> kept_;
};

}  // namespace kiln::farm
