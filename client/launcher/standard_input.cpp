#include "client/launcher/standard_input.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.hpp"

namespace kiln::launcher {

std::optional<toolchain::StandardInput> peek_standard_input() {
  struct stat status{};
  if (fstat(STDIN_FILENO, &status) != 0) return std::nullopt;
  const bool is_file = S_ISREG(status.st_mode);
  const bool is_null =
      toolchain::status_of("/dev/null").is_same_file(toolchain::status_of("/proc/self/fd/0"));
  const bool is_stream = (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode)) &&
                         (fcntl(STDIN_FILENO, F_GETFL) & O_NONBLOCK) == 0;
  if (is_file ? lseek(STDIN_FILENO, 0, SEEK_CUR) != 0 : !is_stream && !is_null) return std::nullopt;
  toolchain::StandardInput input{read_all(Fd(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3))), is_file};
  if (is_file) lseek(STDIN_FILENO, 0, SEEK_SET);
  if (is_stream) dup2(make_filled_pipe(input.text).get(), STDIN_FILENO);
  return input;
}

}  // namespace kiln::launcher
