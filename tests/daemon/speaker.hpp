// A client that says exactly what a test tells it to, as one of a machine's users.
#pragma once

#include <string>
#include <vector>

#include "base/channel.hpp"
#include "schema/codec.hpp"
#include "tests/support/machine.hpp"
#include "toolchain/order/order.hpp"

namespace kiln::test {

/// An order to run `script` with /bin/sh in /work, which holds `input` as the file "input".
toolchain::Order script_order(const std::string& script, const std::string& input = "");

class Speaker {
 public:
  Speaker(const Machine& machine, int user, bool background = false);

  /// A request is known by its signature alone.
  void ask(uint32_t ticket, const std::string& signature);
  /// A result that prints `text`, with a trace that holds for anyone.
  void publish(uint32_t ticket, const std::string& signature, const std::string& text);
  void share(uint32_t ticket, const std::string& signature, toolchain::Order order);
  void accept(uint32_t ticket);

  /// "lease 1", "offer 1: TEXT", "built 1: TEXT", "published 1", "refused: WHY" or "closed".
  std::string hear();
  /// Whether the daemon had nothing to say before it answered a Ping.
  bool hears_nothing();

  /// Asks, answers the lease with the order, and gives what it hears then.
  std::string order(uint32_t ticket, const std::string& script, const std::string& input = "");

  Channel channel;

 private:
  void listen();

  std::deque<std::string> heard_;
};

}  // namespace kiln::test
