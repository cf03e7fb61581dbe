// A second thread for a few hundred microseconds of work.
#pragma once

#include <pthread.h>

#include <functional>
#include <optional>

namespace kiln::toolchain {

/// Runs `work` on another processor, if one is likely to be idle, and otherwise not at all. Left to
/// itself the scheduler would queue so short a thread behind its parent.
class SideThread {
 public:
  explicit SideThread(std::function<void()> work);
  SideThread(const SideThread&) = delete;
  SideThread& operator=(const SideThread&) = delete;
  ~SideThread();  ///< Waits for the work to end.

 private:
  std::function<void()> work_;
  cpu_set_t allowed_{};
  std::optional<pthread_t> thread_;
};

}  // namespace kiln::toolchain
