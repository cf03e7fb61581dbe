// Brings what a loop will read next into the second-level cache, a little between one tile and the
// next. Tiles leave memory idle, and a copy that waits for memory leaves the vector units idle.
#pragma once

#include <cstddef>
#include <cstdint>

namespace kiln::engine::cpu {

class ReadAhead {
 public:
  using Index = std::int64_t;

  /// It reads nothing.
  ReadAhead() = default;
  /// For `runs` of `length` adjacent elements that are `spacing` apart, in so many `steps`.
  template <class T>
  ReadAhead(const T* first, Index runs, Index spacing, Index length, Index steps)
      : run_(reinterpret_cast<const std::byte*>(first)),
        runs_(runs),
        spacing_(spacing * Index{sizeof(T)}),
        bytes_(length * Index{sizeof(T)}),
        lines_per_step_(runs * (bytes_ / line_bytes + 1) / steps + 1) {}

  void step() {
    for (Index lines = lines_per_step_; lines > 0 && runs_ > 0; --lines) {
      __builtin_prefetch(run_ + at_, 0, 2);
      if ((at_ += line_bytes) < bytes_) continue;
      at_ = 0;
      if (--runs_ > 0) run_ += spacing_;
    }
  }

 private:
  static constexpr Index line_bytes = 64;

  const std::byte* run_ = nullptr;
  Index runs_ = 0;
  Index spacing_ = 0;
  Index bytes_ = 0;
  Index lines_per_step_ = 0;
  Index at_ = 0;
};

}  // namespace kiln::engine::cpu
