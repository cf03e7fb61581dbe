#include "toolchain/trace/descriptor_recorder.hpp"

#include <fcntl.h>

#include <algorithm>
#include <charconv>

#include "base/files.hpp"
#include "base/text.hpp"
#include "toolchain/trace/variable_checker.hpp"

namespace kiln::toolchain {
namespace {

int number_in(std::string_view text) {
  int number = -1;
  std::from_chars(text.begin(), text.end(), number);
  return number;
}

/// The descriptor that opening `path` would open again, or -1.
int descriptor_named(std::string_view path) {
  if (path == "/dev/stdin") return 0;
  const std::string_view directory = directory_name(path);
  return directory == "/dev/fd" || directory == "/proc/self/fd" ? number_in(base_name(path)) : -1;
}

/// The two descriptors' numbers, or the path of the named pipe.
std::vector<std::string> job_server_of(std::string_view make_flags) {
  const size_t at = make_flags.rfind("--jobserver-");
  if (at == std::string_view::npos) return {};
  const auto parts = split(split(make_flags.substr(at), " ").front(), "=,:");
  return {parts.begin() + 1, parts.end()};
}

}  // namespace

std::vector<int> inheritable_descriptors() {
  std::vector<int> numbers;
  for (const std::string& name : names_in("/proc/self/fd")) {
    if (const int number = number_in(name); number > 2 && fcntl(number, F_GETFD) == 0)
      numbers.push_back(number);
  }
  return numbers;
}

DescriptorRecorder::DescriptorRecorder(int input, bool inherits, const Environment& environment)
    : inherits_(inherits), job_server_(job_server_of(environment.value("MAKEFLAGS"))) {
  if (input >= 0) inherited_[0] = status_of(concat("/proc/self/fd/", input));
  for (const int number : inherits ? inheritable_descriptors() : std::vector<int>()) {
    if (std::ranges::count(job_server_, concat(number)) == 0)
      inherited_[number] = status_of(concat("/proc/self/fd/", number));
  }
}

std::vector<int> DescriptorRecorder::watched() const {
  std::vector<int> numbers;
  for (const auto& [number, status] : inherited_) numbers.push_back(number);
  return numbers;
}

bool DescriptorRecorder::note(const Access& access, Recording& recording,
                              VariableRecorder& variables) const {
  if (access.descriptor < 0 && std::ranges::count(job_server_, access.path) != 0)
    return access.path.starts_with('/');
  const int number = access.descriptor >= 0 ? access.descriptor : descriptor_named(access.path);
  if (number < 0)
    return access.effect == Effect::use_descriptor || access.effect == Effect::copy_descriptor;
  const auto inherited = inherited_.find(number);
  if (inherited == inherited_.end() && (access.effect == Effect::use_descriptor || number < 3))
    return true;

  const Status now = status_of(concat("/proc/", access.process, "/fd/", number));
  if (now.error != 0) {  // Another caller may have this one open.
    if (inherits_ && number > 2 && inherited == inherited_.end())
      variables.note_property(concat(property::descriptor, number));
  } else if (inherited == inherited_.end() || !now.is_same_file(inherited->second)) {
    return true;
  } else if (number != 0) {
    recording.dont_cache(Reason::uses_descriptor, concat(number));
  } else if (now.is_same_file(status_of("/dev/null"))) {
    variables.note_property(std::string(property::standard_input));
  } else if (access.effect == Effect::use_descriptor || access.effect == Effect::open ||
             // A shell copies it only to put it back later, and Python to see that it is open.
             (access.effect == Effect::copy_descriptor &&
              kind_of(program_of(access.process)) == ProgramKind::other)) {
    recording.dont_cache(Reason::reads_input);
  }
  return true;
}

}  // namespace kiln::toolchain
