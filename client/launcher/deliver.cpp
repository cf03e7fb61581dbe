#include "client/launcher/deliver.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/process.hpp"
#include "base/scratch_buffer.hpp"

namespace kiln::launcher {
namespace {

using schema::Fate;

/// A linker also adds the permission to a file that was there.
void make_executable(const Fd& file) {
  const mode_t mask = umask(0);
  umask(mask);
  struct stat status{};
  if (fstat(file.get(), &status) == 0 && S_ISREG(status.st_mode)) {
    fchmod(file.get(), (status.st_mode | (0111 & ~mask)) & 0777);
  }
}

/// Not through a mapping: to undo that interrupts the processor that the survey's thread ran on.
void copy_sealed(const Fd& from, const Fd& to) {
  const ScratchBuffer piece(64 << 10);
  for (off_t at = 0;;) {
    const ssize_t count = pread(from.get(), piece.data(), piece.size(), at);
    if (count < 0) fail_errno("cannot read a result");
    if (count == 0) return;
    write_all(to.get(), {piece.data(), static_cast<size_t>(count)});
    at += count;
  }
}

// The run showed what the compiler does to a file that is in its way: writes into it, and so
// through a link and under its old mode, or removes it first.
void deliver_file(const client::OutputFile& output, bool spares_empty) {
  const auto before = toolchain::status_of(output.path);
  const bool stays = output.fate == Fate::written || before.kind == schema::Kind::special ||
                     (output.fate == Fate::replaced && spares_empty && before.stamp.size == 0);
  if (!stays && unlink(output.path.c_str()) != 0 && errno != ENOENT) fail_errno(output.path);
  if (output.fate == Fate::removed) return;

  Fd file = open_file(output.path, O_WRONLY | O_CREAT | O_TRUNC, 0666);
  copy_sealed(output.bytes, file);
  if (output.executable) make_executable(file);
  if (close(file.release()) != 0) fail_errno(output.path);
}

/// As for a compiler, a stream that is closed or full is no reason to fail.
void print(int stream, std::string_view text) {
  while (!text.empty()) {
    const ssize_t count = write(stream, text.data(), text.size());
    if (count < 0 && errno != EAGAIN && errno != EINTR) return;
    pollfd room{stream, POLLOUT, 0};
    count < 0 ? void(poll(&room, 1, -1)) : text.remove_prefix(count);
  }
}

}  // namespace

void deliver(const client::Completion& completion, bool spares_empty_file) {
  {
    const BlockedSignals whole_files;  // Half an object with a fresh mtime would fool make.
    for (const bool depfiles : {true, false}) {
      for (const client::OutputFile& output : completion.outputs) {
        if (output.is_depfile == depfiles) deliver_file(output, spares_empty_file && !depfiles);
      }
    }
  }
  print(STDOUT_FILENO, completion.out);
  print(STDERR_FILENO, completion.err);
}

}  // namespace kiln::launcher
