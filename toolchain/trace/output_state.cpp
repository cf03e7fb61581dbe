#include "toolchain/trace/output_state.hpp"

#include <unistd.h>

#include "base/text.hpp"

namespace kiln::toolchain {

mode_t current_umask() {
  const mode_t mask = umask(0);
  umask(mask);
  return mask;
}

std::string state_of_output(const struct stat& status, int mode) {
  if (status.st_mode == 0) return "";
  const bool is_own = status.st_uid == geteuid();
  const bool has_mode = mode < 0 || (status.st_mode & 07777) == (mode & ~current_umask());
  if (S_ISREG(status.st_mode) && status.st_nlink == 1 && is_own && has_mode) return "";
  return concat(status.st_mode, status.st_nlink > 1 && !S_ISDIR(status.st_mode) ? " linked" : "",
                status.st_size == 0 ? " empty" : "", is_own ? "" : " foreign", " umask ",
                current_umask());
}

std::string state_of_output(const std::string& path, int mode) {
  struct stat status{};
  return lstat(path.c_str(), &status) == 0 ? state_of_output(status, mode) : "";
}

}  // namespace kiln::toolchain
