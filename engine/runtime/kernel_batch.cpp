#include "engine/runtime/kernel_batch.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

namespace kiln::engine {

KernelBatch::Id KernelBatch::add(Request request) {
  std::string key = request.source;
  for (const std::string& flag : request.flags) key += '\0' + flag;
  const auto [entry, is_new] = ids_.try_emplace(std::move(key), requests_.size());
  if (is_new) requests_.push_back(std::move(request));
  return entry->second;
}

void KernelBatch::fetch(const Client& client) {
  if (requests_.empty()) return;
  // Compilers take the requests in turn, so with the longest first they end at about one time.
  std::vector<Id> order(requests_.size());
  std::iota(order.begin(), order.end(), Id{0});
  std::ranges::sort(order, std::greater(), [&](Id id) {
    return std::pair(std::ranges::count(requests_[id].source, '\n'), id);
  });
  std::vector<Request> sorted;
  sorted.reserve(order.size());
  std::vector<std::size_t> positions(order.size());
  for (const Id id : order) {
    positions[id] = sorted.size();
    sorted.push_back(requests_[id]);
  }
  const std::vector<Result> results = client.compile_all(sorted);
  results_.clear();
  for (const std::size_t position : positions) results_.push_back(results[position]);
  modules_.resize(results_.size());
  for (const Result& result : results_) {
    if (!result) throw Error(result.error());
  }
}

Module KernelBatch::module(Id id) {
  std::optional<Module>& loaded = modules_.at(id);
  if (!loaded) loaded = results_[id].load();
  return *loaded;
}

}  // namespace kiln::engine
