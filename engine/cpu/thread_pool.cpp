#include "engine/cpu/thread_pool.hpp"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <memory>
#include <mutex>
#include <string>
#include <system_error>
#include <vector>

#include <kiln/client.hpp>
#include <kiln/processors.hpp>

namespace kiln::engine::cpu {
namespace {

/// Zero for a thread that is not one of the pool's.
thread_local int worker_number = 0;

struct Job {
  const std::function<void()>* work;
  /// How many more workers may join.
  int workers_wanted;
  /// How many workers are running the job. Changed only under the pool's lock.
  std::atomic<int> active_workers = 0;
  std::exception_ptr failure{};
};

std::exception_ptr failure_of(const std::function<void()>& work) {
  try {
    work();
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }
}

/// Waits a little without sleeping, but lets any other thread have the processor.
void spin_until(const auto& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
  while (!condition() && std::chrono::steady_clock::now() < deadline) sched_yield();
}

class ThreadPool {
 public:
  void run(int threads, const std::function<void()>& work) {
    Job job{&work, threads - 1};
    std::unique_lock lock(mutex_);
    grow_to(threads - 1);
    open_jobs_.push_back(&job);
    lock.unlock();
    ++jobs_opened_;
    for (int each = 1; each < threads; ++each) job_opened_.notify_one();

    const std::exception_ptr own_failure = failure_of(work);

    // The workers are on their last pieces, which usually take less time than sleeping and waking.
    spin_until([&] { return job.active_workers == 0; });
    lock.lock();
    std::erase(open_jobs_, &job);
    worker_left_.wait(lock, [&] { return job.active_workers == 0; });
    if (own_failure || job.failure) std::rethrow_exception(own_failure ? own_failure : job.failure);
  }

 private:
  void grow_to(int workers) {
    if (workers_ >= workers) return;
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    // If the system has no more threads to give, those that exist do the work.
    for (pthread_t thread{}; workers_ < workers; ++workers_) {
      const auto start = [](void* pool) -> void* { static_cast<ThreadPool*>(pool)->serve(); };
      if (pthread_create(&thread, nullptr, start, this) != 0) break;
      pthread_setname_np(thread, "kiln-worker");
      pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  [[noreturn]] void serve() {
    std::unique_lock lock(mutex_);
    worker_number = ++serving_;
    while (true) {
      // A call's next job tends to follow sooner than a sleeping thread could wake.
      if (const unsigned seen = jobs_opened_; open_jobs_.empty()) {
        lock.unlock();
        spin_until([&] { return jobs_opened_ != seen; });
        lock.lock();
      }
      job_opened_.wait(lock, [&] { return !open_jobs_.empty(); });
      Job& job = *open_jobs_.front();
      if (--job.workers_wanted == 0) std::erase(open_jobs_, &job);
      ++job.active_workers;
      lock.unlock();
      const std::exception_ptr failure = failure_of(*job.work);
      lock.lock();
      if (failure) job.failure = failure;
      if (--job.active_workers == 0) worker_left_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable job_opened_;
  std::condition_variable worker_left_;
  std::vector<Job*> open_jobs_;
  std::atomic<unsigned> jobs_opened_ = 0;
  int workers_ = 0;
  int serving_ = 0;
};

// The pool is never destroyed, since its workers outlive `main`. A forked child has none of them,
// and one may have held the lock, so the child forgets the pool.
std::atomic<ThreadPool*> current_pool = nullptr;
[[maybe_unused]] const int fork_handler =
    pthread_atfork(nullptr, nullptr, [] { current_pool = nullptr; });

ThreadPool& pool() {
  ThreadPool* existing = current_pool;
  if (existing != nullptr) return *existing;
  auto fresh = std::make_unique<ThreadPool>();
  return current_pool.compare_exchange_strong(existing, fresh.get()) ? *fresh.release() : *existing;
}

}  // namespace

void run_together(int threads, const std::function<void()>& work) {
  if (threads > 1) {
    pool().run(threads, work);
  } else {
    work();
  }
}

void run_ranges(int threads, std::int64_t count,
                const std::function<void(std::int64_t, std::int64_t)>& work) {
  if (threads <= 1 || count <= 1) return work(0, count);
  // Each thread begins with a share of its own, which is the same from one step to the next, so
  // that it finds its part of the operands in its own cache. Then it helps with the others.
  struct alignas(64) Share {
    std::atomic<std::int64_t> next;
    std::int64_t end;
  };
  std::vector<Share> shares(std::min<std::int64_t>(threads, count));
  const std::int64_t size = std::ssize(shares);
  for (std::int64_t each = 0; each < size; ++each) {
    shares[each].next.store(count * each / size, std::memory_order_relaxed);
    shares[each].end = count * (each + 1) / size;
  }
  run_together(static_cast<int>(size), [&] {
    for (std::int64_t turn = 0; turn < size; ++turn) {
      auto& [next, last] = shares[(worker_number + turn) % size];
      // Long ranges at first keep the prefetcher busy, and short ones let threads finish together.
      for (std::int64_t first = next; first < last; first = next) {
        const std::int64_t end = first + (last - first - 1) / 4 + 1;
        if (next.compare_exchange_weak(first, end)) work(first, end);
      }
    }
  });
}

int threads_for(std::int64_t operations, int threads) {
  constexpr std::int64_t operations_per_thread = 1 << 18;
  return static_cast<int>(std::clamp<std::int64_t>(operations / operations_per_thread, 1, threads));
}

int thread_count(int option) {
  if (option < 0)
    throw Error("compile: threads is " + std::to_string(option) + ", which is negative");
  if (option > 0) return option;

  const char* variable = std::getenv("KILN_THREADS");
  const std::string text = variable != nullptr ? variable : "";
  if (text.empty()) return usable_processors();
  int count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || *end != '\0' || count < 1) {
    throw Error("compile: KILN_THREADS is '" + text + "', which is not a positive whole number");
  }
  return count;
}

}  // namespace kiln::engine::cpu
