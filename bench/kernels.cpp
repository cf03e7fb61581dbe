// The engine's kernels beside hand-written loops, on 2048x2048 float32 matrices.
//
// The loops are as strong a floor as plain code gives: built for this CPU at -O3, calling libmvec,
// on threads that already wait for them. They overwrite the engine's latest result, so both sides
// use the very same memory. The engine's time is that of a whole call, with its checks and its
// result's allocation. Samples alternate, so that both sides meet the same noise.
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <barrier>
#include <cstdio>
#include <exception>
#include <functional>
#include <random>
#include <set>
#include <span>
#include <thread>
#include <vector>

#include <kiln/engine.hpp>

#include "figure.hpp"
#include "timing.hpp"

namespace {

constexpr long side = 2048;
constexpr long size = side * side;
constexpr int samples = 301;
constexpr double target = 1.2;

constexpr const char* loops = R"(
  extern "C" {
  __attribute__((const, simd("notinbranch"))) float expf(float) noexcept;

  void combine(long count, const float* __restrict a, const float* __restrict b,
               const float* __restrict c, float* __restrict out) {
    for (long i = 0; i < count; ++i) out[i] = a[i] - b[i] + __builtin_sqrtf(c[i]);
  }

  // Two short loops over a block are faster than one long one.
  void classify(long count, const float* __restrict a, const float* __restrict b, const float*,
                float* __restrict out) {
    for (long first = 0; first < count; first += 256) {
      const long end = count - first < 256 ? count : first + 256;
      for (long i = first; i < end; ++i) out[i] = expf(-(a[i] + b[i]));
      for (long i = first; i < end; ++i) out[i] = __builtin_rintf(1 / (1 + out[i]));
    }
  }

  void only_read(long count, const float* a, const float*, const float*, float* out) {
    unsigned bits = 0;
    for (long i = 0; i < count; ++i) bits ^= __builtin_bit_cast(unsigned, a[i]);
    *out = bits;
  }
  })";
using Loop = void(long, const float*, const float*, const float*, float*);

/// Threads that each run an equal share of a loop. The caller is one of them.
class Team {
 public:
  Team(int threads, std::function<void(long first, long count)> loop)
      : threads_(threads), loop_(std::move(loop)), barrier_(threads) {
    for (int member = 1; member < threads; ++member) {
      members_.emplace_back([this, member] {
        while (take_part(member)) {
        }
      });
    }
  }

  ~Team() {
    stopping_ = true;
    take_part(0);
  }

  void run() { take_part(0); }

 private:
  bool take_part(int member) {
    barrier_.arrive_and_wait();
    if (stopping_) return false;
    const auto boundary = [&](long index) { return size / 16 * index / threads_ * 16; };
    loop_(boundary(member), boundary(member + 1) - boundary(member));
    barrier_.arrive_and_wait();
    return true;
  }

  int threads_;
  std::function<void(long, long)> loop_;
  std::barrier<> barrier_;
  std::atomic<bool> stopping_ = false;
  std::vector<std::jthread> members_;
};

kiln::Tensor random_matrix(unsigned seed, float lowest, float highest) {
  kiln::Tensor matrix(kiln::f32, {side, side});
  std::minstd_rand random(seed);
  std::uniform_real_distribution<float> distribution(lowest, highest);
  for (float& element : std::span(matrix.data<float>(), size)) element = distribution(random);
  return matrix;
}

std::string label(const std::string& name, int threads) {
  return '`' + name + "`, " + std::to_string(threads) + (threads == 1 ? " thread" : " threads");
}

void compare(const char* name, int threads, const kiln::Function& function, Loop* loop,
             const std::vector<kiln::Tensor>& arguments) {
  std::vector<kiln::Tensor> results = function(arguments);
  Team team(threads, [&](long first, long count) {
    const auto at = [&](const kiln::Tensor& tensor) { return tensor.data<float>() + first; };
    loop(count, at(arguments[0]), at(arguments[1]), at(arguments[2]), at(results[0]));
  });

  const std::span out(results[0].data<float>(), size);
  const std::vector<float> from_engine(out.begin(), out.end());
  std::ranges::fill(out, -1);
  team.run();
  if (!std::ranges::equal(out, from_engine)) {
    throw kiln::Error(std::string(name) + ": the engine and the loop disagree");
  }

  const auto call_engine = [&] {
    results.clear();
    results = function(arguments);
  };
  const auto times = kiln::bench::race(samples, 1, {call_engine, [&] { team.run(); }});
  kiln::bench::print({{label(name, threads), times[0]},
                      {"a plain loop", times[1]},
                      {"that loop", times[1]},
                      target});
}

/// The floor of a sum is to read each element once.
void compare_sum(int threads, const kiln::Function& function, Loop* loop,
                 const std::vector<kiln::Tensor>& arguments) {
  Team team(threads, [&](long first, long count) {
    float sink = 0;
    loop(count, arguments[0].data<float>() + first, nullptr, nullptr, &sink);
  });
  const auto times =
      kiln::bench::race(samples, 1, {[&] { function(arguments); }, [&] { team.run(); }});
  kiln::bench::print({{label("sum(a)", threads), times[0]},
                      {"a loop that only reads", times[1]},
                      {"that loop", times[1]}});
}

int available_cpus() {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

void run() {
  const kiln::Client client;
  const kiln::Module floor =
      client
          .compile({.signature = "hand-written loops",
                    .source = loops,
                    .flags = {"-O3", "-fno-math-errno", "-fno-trapping-math", "-lm"},
                    .arch = "native"})
          .load();
  const std::vector arguments{random_matrix(1, -4, 4), random_matrix(2, -4, 4),
                              random_matrix(3, 0, 9)};
  const auto a = input("a", kiln::f32, 2), b = input("b", kiln::f32, 2),
             c = input("c", kiln::f32, 2);

  for (const int threads : std::set{1, available_cpus()}) {
    const kiln::CompileOptions options{.client = client, .threads = threads};
    compare("a-b+sqrt(c)", threads, compile({a, b, c}, {a - b + sqrt(c)}, options),
            floor.function<Loop>("combine"), arguments);
    compare("round(sigmoid(a+b))", threads, compile({a, b, c}, {round(sigmoid(a + b))}, options),
            floor.function<Loop>("classify"), arguments);
    compare_sum(threads, compile({a, b, c}, {sum(a)}, options), floor.function<Loop>("only_read"),
                arguments);
  }
}

}  // namespace

int main() {
  try {
    run();
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "bench-kernels: %s\n", error.what());
    return 1;
  }
}
