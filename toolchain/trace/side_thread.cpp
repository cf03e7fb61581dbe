#include "toolchain/trace/side_thread.hpp"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdlib>

#include "base/descriptor.hpp"
#include "base/process.hpp"
#include "base/text.hpp"

namespace kiln::toolchain {
namespace {

/// How many threads of the whole machine are running, or waiting for a processor.
long runnable_threads() {
  std::array<char, 128> text{};  // LOAD LOAD LOAD RUNNABLE/ALL ...
  const Fd file = try_open("/proc/loadavg", O_RDONLY);
  const ssize_t size = read(file.get(), text.data(), text.size() - 1);
  const auto fields = split({text.data(), static_cast<size_t>(std::max<ssize_t>(size, 0))}, " ");
  return fields.size() > 3 ? std::strtol(fields[3].begin(), nullptr, 10) : 0;
}

}  // namespace

SideThread::SideThread(std::function<void()> work) : work_(std::move(work)) {
  if (sched_getaffinity(0, sizeof allowed_, &allowed_) != 0 || CPU_COUNT(&allowed_) < 2) return;
  // Two may be this thread and the daemon, which has only just answered it.
  if (runnable_threads() > CPU_COUNT(&allowed_)) return;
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
