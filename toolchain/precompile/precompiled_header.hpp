// A source's leading headers, precompiled, and what a run that loads them must do.
#pragma once

#include <string>

#include "toolchain/runner/staging_area.hpp"
#include "toolchain/trace/recording.hpp"

namespace kiln::toolchain {

struct PrecompiledHeader {
  std::string name;     ///< Of the header that it stands for.
  std::string path;     ///< Of its file.
  std::string scratch;  ///< The directory in which it was built, and that its paths go through.
  std::string trace;    ///< Of the run that built it.

  /// Has the compiler find it first, and give its paths their fixed names.
  void add_to(Launch& launch, const StagingArea& staging) const;
  /// Adds what its own run looked at to a restated recording, since the compiler did not look
  /// again.
  void add_to(Recording& recording, const schema::JobT& job) const;
};

}  // namespace kiln::toolchain
