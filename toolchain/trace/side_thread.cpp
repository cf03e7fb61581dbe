#include "toolchain/trace/side_thread.hpp"

#include <chrono>
#include <utility>

#include "base/machine.hpp"
#include "base/process.hpp"

namespace kiln::toolchain {

SideThread::SideThread(std::function<void()> work) : work_(std::move(work)) {
  if (sched_getaffinity(0, sizeof allowed_, &allowed_) != 0 || CPU_COUNT(&allowed_) < 2) return;
  // Two may be this thread and the daemon, which has only just answered it.
  if (std::cmp_greater(count_threads().runnable, CPU_COUNT(&allowed_))) return;
  cpu_set_t others = allowed_;
  CPU_CLR(sched_getcpu(), &others);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setaffinity_np(&attributes, sizeof others, &others);
  auto run = [](void* self) -> void* {
    static_cast<SideThread*>(self)->work_();
    return nullptr;
  };
  const BlockedSignals inherited;
  if (pthread_t thread{}; pthread_create(&thread, &attributes, run, this) == 0) thread_ = thread;
  pthread_attr_destroy(&attributes);
}

SideThread::~SideThread() {
  if (!thread_) return;
  // Spin first: the thread is nearly done, if it runs at all, and sleeping would take longer.
  using Clock = std::chrono::steady_clock;
  for (const auto start = Clock::now(); Clock::now() - start < std::chrono::microseconds(150);) {
    if (pthread_tryjoin_np(*thread_, nullptr) == 0) return;
  }
  // If the other processors are busy, let the thread use this one.
  pthread_setaffinity_np(*thread_, sizeof allowed_, &allowed_);
  pthread_join(*thread_, nullptr);
}

}  // namespace kiln::toolchain
