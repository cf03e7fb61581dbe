// Decides whether a run's result depends on the time of day.
//
// Reading the clock takes no system call, so this goes by kiln-preload.so's notices. A compiler's
// own tools read it all the time, for seeds and timers, but turn it into a date only for a time
// macro. For any other program, each reading counts.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "toolchain/preload/notice.hpp"
#include "toolchain/trace/recording.hpp"

namespace kiln::toolchain {

class ClockRecorder {
 public:
  /// NVRTC always makes a date, so for it every time macro in the source counts.
  explicit ClockRecorder(bool is_nvrtc) : is_nvrtc_(is_nvrtc) {}

  void note_start(pid_t process) { readings_.erase(process); }
  void note(Notice notice, pid_t process, const std::string& program);
  /// Call with each source that may have a time macro, and with each argument.
  void note_source(const std::string& name, std::string_view text);
  /// Programs that send no notices still show a date by loading the time zone.
  void note_time_zone() { has_loaded_time_zone_ = true; }

  /// How the result depends on the clock, if it does.
  [[nodiscard]] std::optional<std::string> finish(const Recording& recording,
                                                  const VariableRecorder& variables,
                                                  const Environment& environment) const;

 private:
  bool is_nvrtc_;
  std::optional<std::string> cause_;
  std::map<pid_t, int> readings_;
  bool has_time_macro_ = false;
  bool has_local_date_ = false;
  bool has_universal_date_ = false;
  bool has_loaded_time_zone_ = false;
};

}  // namespace kiln::toolchain
