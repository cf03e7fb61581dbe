// Notices a run's use of the descriptors that it inherited, which no stored result can repeat.
#pragma once

#include <map>
#include <vector>

#include "toolchain/trace/recording.hpp"
#include "toolchain/trace/system_calls.hpp"

namespace kiln::toolchain {

/// This process's descriptors above 2 that a child would inherit.
std::vector<int> inheritable_descriptors();

class DescriptorRecorder {
 public:
  /// `input` is the run's standard input, or negative if the key has its bytes. With `inherits`,
  /// the run also has this process's other descriptors.
  DescriptorRecorder(int input, bool inherits, const Environment& environment);

  /// The descriptors whose use matters.
  [[nodiscard]] std::vector<int> watched() const;
  /// False if the access is neither to a descriptor nor to a path that leads to one.
  bool note(const Access& access, Recording& recording, VariableRecorder& variables) const;

 private:
  bool inherits_;
  std::map<int, Status> inherited_;
  /// Make's job server decides only how many processes run at once, so its use does not matter.
  std::vector<std::string> job_server_;
};

}  // namespace kiln::toolchain
