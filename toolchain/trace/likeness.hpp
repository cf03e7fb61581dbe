// Which of a trace's paths are the same file, or look like it to `#pragma once`.
#pragma once

#include <span>
#include <vector>

#include "toolchain/trace/inspector.hpp"

namespace kiln::toolchain {

struct Peer {
  uint32_t fact;
  Stamp stamp;
  uint64_t content;  ///< A prefix of a file's digest; zero for a directory.
};

/// One Likeness for each of `peers`, in order.
std::vector<schema::Likeness> find_likenesses(std::span<const Peer> peers);

}  // namespace kiln::toolchain
