// For `kiln why`: the earlier source that is most like a miss's own.
#pragma once

#include <span>

#include "cache/ledger/ledger.hpp"
#include "cache/store/store.hpp"

namespace kiln::daemon {

/// A row for each of `misses` that shares at least half of its lines with the source of one of
/// `requests` that came before it. Both lists are latest first, and only as much of each is looked
/// at as takes a moment. It reads no entry that is not the user's own.
std::vector<schema::NearMissT> find_near_misses(const cache::Store& store, uid_t user,
                                                std::span<const cache::Use> misses,
                                                std::span<const cache::Use> requests);

}  // namespace kiln::daemon
