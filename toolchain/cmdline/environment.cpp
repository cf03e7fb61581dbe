#include "toolchain/cmdline/environment.hpp"

#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/text.hpp"

namespace kiln::toolchain {
namespace {

// An entry that ends in * is a prefix.
constexpr auto known_variables = std::to_array<std::string_view>(
    {// Searches.
     "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "OBJC_INCLUDE_PATH", "OBJCPLUS_INCLUDE_PATH",
     "LIBRARY_PATH", "COMPILER_PATH", "SDKROOT", "CONDA_BUILD_SYSROOT",
     // The loader and the linker.
     "LD_*", "LDEMULATION", "GNUTARGET", "COLLECT_NO_DEMANGLE", "MOLD_*", "LLD_*",
     // GCC and Clang.
     "GCC_*", "CCC_*", "CC_PRINT_*", "CC_LOG_*", "CLANG_*", "SOURCE_DATE_EPOCH", "TZ",
     "DEPENDENCIES_OUTPUT", "SUNPRO_DEPENDENCIES",
     // Diagnostics.
     "LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "LC_MESSAGES", "LOCPATH", "LOCALE_ARCHIVE",
     // nvcc, and the variables that its profile extends.
     "NVCC_*", "NVRTC_*", "NVVM*", "NV_NVVM_VERSION", "OCG_FLAGS", "NVLINK_FLAGS", "INCLUDES",
     "SYSTEM_INCLUDES", "LIBRARIES", "CUDAFE_FLAGS", "PTXAS_FLAGS"});

/// The width of the terminal on a descriptor, or "-" if there is none.
std::string width_of(int descriptor) {
  winsize size{};
  return ioctl(descriptor, TIOCGWINSZ, &size) == 0 ? concat(size.ws_col) : "-";
}

}  // namespace

bool is_known_variable(std::string_view name) {
  return !name.empty() && std::ranges::any_of(known_variables, [&](std::string_view entry) {
    if (entry.front() != name.front()) return false;
    return entry.ends_with('*') ? name.starts_with(entry.substr(0, entry.size() - 1))
                                : name == entry;
  });
}

Environment::Environment() {
  all_.reserve(4096);
  for (char** at = environ; at != nullptr && *at != nullptr; ++at) add(*at);
  std::ranges::sort(known_);
}

Environment::Environment(std::span<const std::string> variables) {
  for (const std::string& variable : variables) add(variable);
  std::ranges::sort(known_);
}

void Environment::add(std::string_view variable) {
  all_.append(variable).push_back('\0');
  const size_t equals = variable.find('=');
  if (equals == std::string_view::npos) return;
  if (is_known_variable(variable.substr(0, equals))) known_.emplace_back(variable);
  if (variable.starts_with("PATH=")) search_path_ = variable.substr(5);
}

std::vector<std::string_view> Environment::variables() const {
  auto variables = split(all_, std::string_view("\0", 1));
  std::erase(variables, "");
  return variables;
}

std::string_view Environment::value(std::string_view name) const {
  const std::string label = concat('\0', name, '=');
  const size_t at = all_.find(label);
  return at == std::string::npos ? "" : all_.c_str() + at + label.size();
}

void Environment::note_streams() {
  struct stat out{};
  struct stat err{};
  if (fstat(STDOUT_FILENO, &out) != 0 || fstat(STDERR_FILENO, &err) != 0) return;
  streams_.are_merged = out.st_dev == err.st_dev && out.st_ino == err.st_ino;
  if (!S_ISCHR(out.st_mode) && !S_ISCHR(err.st_mode)) return;
  const std::string widths = concat(width_of(STDOUT_FILENO), ' ', width_of(STDERR_FILENO));
  // GCC takes its width from standard input.
  if (widths != "- -") streams_.terminal = concat(width_of(STDIN_FILENO), ' ', widths);
}

}  // namespace kiln::toolchain
