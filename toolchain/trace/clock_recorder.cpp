#include "toolchain/trace/clock_recorder.hpp"

#include <algorithm>

#include "base/files.hpp"
#include "base/text.hpp"
#include "toolchain/trace/time_macros.hpp"

namespace kiln::toolchain {

void ClockRecorder::note(Notice notice, pid_t process, const std::string& program) {
  const bool is_date = notice == Notice::local_date || notice == Notice::universal_date;
  bool counts = true;
  switch (kind_of(program)) {
    case ProgramKind::preprocessor:
      has_local_date_ |= notice == Notice::local_date;
      has_universal_date_ |= notice == Notice::universal_date;
      return;
    case ProgramKind::tool:
      counts = is_date && base_name(program).ends_with("as") && !program.ends_with("ptxas");
      break;
    case ProgramKind::shell: counts = is_date; break;
    // These note the time once as they start, and Python then works out the time zone.
    case ProgramKind::python:
    case ProgramKind::perl:
      counts = notice == Notice::precise_time ||
               (notice == Notice::seconds && ++readings_[process] > 1) ||
               (is_date && kind_of(program) == ProgramKind::perl);
      break;
    case ProgramKind::other: counts = !is_plain_awk(process); break;
  }
  if (counts && !cause_) cause_ = concat(base_name(program), " asked for the time");
}

void ClockRecorder::note_source(const std::string& name, std::string_view text) {
  if (!uses_time_macro(text)) return;
  has_time_macro_ = true;
  if (!cause_ && has_dependency_pragma(text)) cause_ = name + " compares files' ages";
  if (!cause_ && is_nvrtc_) cause_ = name + " has a time macro";
}

std::optional<std::string> ClockRecorder::finish(const Recording& recording,
                                                 const VariableRecorder& variables,
                                                 const Environment& environment) const {
  if (cause_) return cause_;
  for (const char* name : {"RANDOM", "SRANDOM", "SECONDS", "EPOCHSECONDS", "EPOCHREALTIME"}) {
    if (variables.has_consulted(name)) return concat("a script uses $", name);
  }
  // A compiler that obeys SOURCE_DATE_EPOCH makes its date in UTC.
  const bool has_fixed_date = variables.has_consulted("SOURCE_DATE_EPOCH") &&
                              !environment.value("SOURCE_DATE_EPOCH").empty();
  // GCC dates each C++ module, in a note that is only for people.
  auto is_module = [](const FileChange& change) { return extension(change.path) == ".gcm"; };
  if (!has_time_macro_ && std::ranges::any_of(recording.changes, is_module)) return std::nullopt;
  if (has_local_date_ || (has_universal_date_ && !has_fixed_date))
    return environment.value("SOURCE_DATE_EPOCH").empty()
               ? "a time macro was expanded"
               : "SOURCE_DATE_EPOCH did not fix a time macro";
  if (!variables.saw_every_program() && (has_loaded_time_zone_ || has_time_macro_))
    return "a program that Kiln cannot look into may have made a date";
  return std::nullopt;
}

}  // namespace kiln::toolchain
