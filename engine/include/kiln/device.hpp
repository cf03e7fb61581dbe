#pragma once

#include <optional>
#include <string>

#include <kiln/cuda.hpp>
#include <kiln/export.h>

namespace kiln {

/// Where a function runs, or where a tensor's elements are: the CPU, or a GPU.
class KILN_EXPORT Device {
 public:
  [[nodiscard]] static Device cpu() { return {}; }
  /// "cpu", "cuda" or "emulated". The last two may have an ordinal, as in "cuda:1". Throws Error,
  /// saying what is missing, if there is no such device.
  [[nodiscard]] static Device named(const std::string& name);

  /// The CPU.
  Device() = default;
  Device(const Gpu& gpu) : gpu_(gpu) {}

  bool operator==(const Device&) const = default;

  /// Nothing for the CPU.
  [[nodiscard]] const std::optional<Gpu>& gpu() const { return gpu_; }
  /// "cpu", "cuda:0" or "emulated:0".
  [[nodiscard]] std::string name() const;

 private:
  std::optional<Gpu> gpu_;
};

}  // namespace kiln
