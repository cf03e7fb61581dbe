// The compilers that this machine would send to the farm, or run for it.
//
// A fingerprint is a digest of every file that a compiler reads to build a small module from the
// standard headers: its own programs, their libraries, those headers and the start-up files. It
// only picks the workers that are likely to do. It is still the trace that decides.
#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "base/settings.hpp"
#include "toolchain/compiler.hpp"

namespace kiln::farm {

/// For any number of threads.
class Toolchains {
 public:
  /// Those that the settings list, or else the usual ones, that lie within `roots`.
  Toolchains(const Settings& settings, const std::vector<std::string>& roots);

  /// Real paths.
  [[nodiscard]] std::vector<std::string> compilers() const;
  /// As things now stand, which may take a run of the compiler. Nothing if it is not one of these,
  /// or does not work.
  std::optional<std::string> fingerprint(const std::string& compiler);

 private:
  struct Known {
    toolchain::Compiler compiler;
    std::mutex mutex;
    std::string trace;
    std::vector<std::string> paths;
    std::optional<std::string> fingerprint;
    std::chrono::steady_clock::time_point next_try;
  };

  void probe(Known& known);

  Fd memo_file_ = toolchain::Memo::create();
  toolchain::Memo memo_{memo_file_};
  std::map<std::string, Known> known_;
};

}  // namespace kiln::farm
