// Lets a compiler that runs in place answer the signals that ask its launcher to end.
#pragma once

#include <sys/types.h>

#include <array>
#include <csignal>

namespace kiln::client {

/// While one exists, those signals go to a kiln-run and do not end this process. Only one may
/// exist.
class SignalForwarder {
 public:
  explicit SignalForwarder(pid_t runner);
  SignalForwarder(const SignalForwarder&) = delete;
  SignalForwarder& operator=(const SignalForwarder&) = delete;
  /// Raises the last signal again, unless the compiler has answered it.
  ~SignalForwarder();

  void set_answered() { is_answered_ = true; }

 private:
  std::array<struct sigaction, 4> before_{};
  bool is_answered_ = false;
};

}  // namespace kiln::client
