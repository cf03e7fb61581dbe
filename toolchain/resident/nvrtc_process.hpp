// A traced process that loads NVRTC once, and then runs one command after another.
#pragma once

#include <mutex>
#include <thread>

#include "base/channel.hpp"
#include "toolchain/runner/supervisor.hpp"

namespace kiln::toolchain {

/// Destroying it ends the process. A program can have only one, and no other child.
class NvrtcProcess {
 public:
  NvrtcProcess() = default;
  NvrtcProcess(const NvrtcProcess&) = delete;
  NvrtcProcess& operator=(const NvrtcProcess&) = delete;
  ~NvrtcProcess() { stop_.writer = Fd(); }

  /// Zero until it has started.
  [[nodiscard]] pid_t pid() const { return pid_; }

  // These take the command and the supervision of a fresh NVRTC. They throw Abandoned as that
  // would, and std::runtime_error if the process has ended. After either, it cannot be used.

  /// Starts the process with the command's library and environment. Its observer sees that load.
  void start(const Launch& launch, const Supervision& supervision);
  /// `header` is a precompiled header to use, or null.
  ProcessOutcome run(const Launch& launch, const Supervision& supervision, const Fd* header);

 private:
  /// Does `ask`, and passes on each access until the process has answered.
  std::string observe_until_answer(const Supervision& supervision,
                                   const std::function<void()>& ask);

  std::vector<std::string> environment_;
  std::optional<Channel> channel_;
  Pipe stop_;
  std::mutex mutex_;  ///< Held while the observer runs.
  const Observer* observer_ = nullptr;
  pid_t pid_ = 0;
  std::jthread tracer_;
};

}  // namespace kiln::toolchain
