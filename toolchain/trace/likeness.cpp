#include "toolchain/trace/likeness.hpp"

#include <algorithm>
#include <tuple>

namespace kiln::toolchain {
namespace {

/// For each peer, the fact of the first peer with an equal key.
template <class Key>
std::vector<uint32_t> first_alike(std::span<const Peer> peers, Key key) {
  std::vector<std::pair<std::pair<uint64_t, uint64_t>, size_t>> sorted;
  sorted.reserve(peers.size());
  for (size_t i = 0; i < peers.size(); ++i) sorted.emplace_back(key(peers[i]), i);
  std::ranges::sort(sorted);
  std::vector<uint32_t> firsts(peers.size());
  for (size_t i = 0, first = 0; i < sorted.size(); ++i) {
    if (sorted[i].first != sorted[first].first) first = i;
    firsts[sorted[i].second] = peers[sorted[first].second].fact;
  }
  return firsts;
}

}  // namespace

std::vector<schema::Likeness> find_likenesses(std::span<const Peer> peers) {
  using Key = std::pair<uint64_t, uint64_t>;
  const auto same_file =
      first_alike(peers, [](const Peer& peer) { return Key(peer.stamp.device, peer.stamp.inode); });
  const auto same_age = first_alike(peers, [](const Peer& peer) {
    return Key(peer.content, peer.content == 0 ? peer.fact : peer.stamp.modified_second());
  });
  std::vector<schema::Likeness> likenesses;
  likenesses.reserve(peers.size());
  for (size_t i = 0; i < peers.size(); ++i) {
    likenesses.emplace_back(peers[i].fact, same_file[i], same_age[i]);
  }
  return likenesses;
}

}  // namespace kiln::toolchain
