#include "client/build/signal_forwarder.hpp"

#include <atomic>
#include <cerrno>

#include "toolchain/runner/run_protocol.hpp"

namespace kiln::client {
namespace {

using toolchain::ending_signals;

std::atomic<pid_t> destination;
std::atomic<int> last_signal;

void forward(int number) {
  const int error = errno;
  last_signal = number;
  sigqueue(destination, toolchain::forwarded_signal(), {.sival_int = number});
  errno = error;
}

}  // namespace

SignalForwarder::SignalForwarder(pid_t runner) {
  destination = runner;
  struct sigaction action{};
  action.sa_handler = forward;
  action.sa_flags = SA_RESTART;
  for (size_t i = 0; i < ending_signals.size(); ++i) {
    sigaction(ending_signals[i], nullptr, &before_.at(i));
    if (before_[i].sa_handler != SIG_IGN) sigaction(ending_signals[i], &action, nullptr);
  }
}

SignalForwarder::~SignalForwarder() {
  for (size_t i = 0; i < ending_signals.size(); ++i)
    sigaction(ending_signals[i], &before_[i], nullptr);
  if (const int number = last_signal.exchange(0); number != 0 && !is_answered_) std::raise(number);
}

}  // namespace kiln::client
