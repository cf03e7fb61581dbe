// Sockets that do not survive into a forked child.
//
// A connection holds leases, and a runner works for as long as its socket is open. A child that
// kept copies would keep both alive after its parent died, and could read its parent's answers.
#pragma once

#include <functional>
#include <mutex>

#include "base/channel.hpp"

namespace kiln::client {

/// Also held during `fork`, so what it guards is consistent in the child.
std::mutex& fork_mutex();

/// A Channel that `fork` closes in the child.
class Link : public Channel {
 public:
  /// No fork happens between `open` and this taking the socket.
  explicit Link(const std::function<Fd()>& open);
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link();

 private:
  static void close_all_in_child();
  static const int fork_handlers;

  Link* next_ = nullptr;
  Link** pointer_to_this_ = nullptr;  ///< In the list, so that leaving it needs no search.
};

}  // namespace kiln::client
