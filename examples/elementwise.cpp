// Computes a - b + sqrt(c) and round(sigmoid(a + b)) on large matrices, and checks the values.
// Each expression is one kernel, which is compiled only if no process has asked for it before.
#include <chrono>
#include <cmath>
#include <cstdio>
#include <exception>
#include <random>
#include <span>
#include <utility>

#include <kiln/engine.hpp>

namespace {

constexpr std::int64_t side = 2048;

/// Multiples of 1/64, so that many sums are exactly zero: a tie, which must round to even.
kiln::Tensor random_matrix(unsigned seed, int lowest, int highest) {
  kiln::Tensor matrix(kiln::f32, {side, side});
  std::minstd_rand random(seed);
  std::uniform_int_distribution<int> steps(64 * lowest, 64 * highest);
  for (float& element : std::span(matrix.data<float>(), side * side)) {
    element = static_cast<float>(steps(random)) / 64;
  }
  return matrix;
}

/// The milliseconds since the last call.
double lap() {
  static auto last = std::chrono::steady_clock::now();
  const auto start = std::exchange(last, std::chrono::steady_clock::now());
  return std::chrono::duration<double, std::milli>(last - start).count();
}

bool run() {
  const auto x = random_matrix(1, -4, 4), y = random_matrix(2, -4, 4), z = random_matrix(3, 0, 9);

  lap();
  const auto a = input("a", kiln::f32, 2), b = input("b", kiln::f32, 2),
             c = input("c", kiln::f32, 2);
  const auto combine = kiln::compile({a, b, c}, {a - b + sqrt(c)});
  const auto classify = kiln::compile({a, b}, {round(sigmoid(a + b))});
  const double kernels_time = lap();
  const kiln::Tensor combined = combine(x, y, z)[0];
  const double combine_time = lap();
  const kiln::Tensor classified = classify(x, y)[0];
  const double classify_time = lap();

  const float *xs = x.data<float>(), *ys = y.data<float>(), *zs = z.data<float>();
  const float *sums = combined.data<float>(), *labels = classified.data<float>();
  long wrong = 0;
  for (std::int64_t i = 0; i < side * side; ++i) {
    wrong += sums[i] != xs[i] - ys[i] + std::sqrt(zs[i]);
    wrong += labels[i] != std::nearbyint(1 / (1 + std::exp(-(xs[i] + ys[i]))));
  }

  std::printf("kernels in %6.1f ms; a-b+sqrt(c) %5.1f ms; round(sigmoid(a+b)) %5.1f ms; %s\n",
              kernels_time, combine_time, classify_time,
              wrong == 0 ? "values right" : "VALUES WRONG");
  return wrong == 0;
}

}  // namespace

int main() {
  try {
    return run() ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "elementwise: %s\n", error.what());
    return 1;
  }
}
