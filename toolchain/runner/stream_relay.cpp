#include "toolchain/runner/stream_relay.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <cstdlib>

#include "base/error.hpp"
#include "base/scratch_buffer.hpp"

namespace kiln::toolchain {
namespace {

constexpr size_t max_kept_bytes = size_t{16} << 20;

/// Turns a pipe into a terminal that passes every byte as it is.
void make_terminal(Pipe& pipe, const winsize& size) {
  pipe.reader = open_file("/dev/ptmx", O_RDWR | O_NOCTTY);
  unlockpt(pipe.reader.get());
  pipe.writer = Fd(ioctl(pipe.reader.get(), TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC));
  termios modes{};
  if (tcgetattr(pipe.writer.get(), &modes) != 0) fail_errno("cannot make a terminal");
  cfmakeraw(&modes);
  tcsetattr(pipe.writer.get(), TCSANOW, &modes);
  ioctl(pipe.writer.get(), TIOCSWINSZ, &size);
}

}  // namespace

StreamRelay::StreamRelay(int model, bool passes_on) : destination_(passes_on ? model : -1) {
  if (winsize size{}; model >= 0 && ioctl(model, TIOCGWINSZ, &size) == 0)
    make_terminal(pipe_, size);
}

void StreamRelay::transfer() {
  const ScratchBuffer buffer(64 << 10);
  const ssize_t count = read(reader(), buffer.data(), buffer.size());
  const std::string_view bytes(buffer.data(), std::max<ssize_t>(count, 0));
  if (destination_ >= 0 && error_ == 0) error_ = write_to_stream(destination_, bytes);
  // A compiler goes on when its diagnostics cannot be written, unless a signal ends it.
  if (bytes.empty() || error_ == EPIPE) pipe_.reader = Fd();
  text_ += bytes;
  if (text_.size() > max_kept_bytes) {  // The error is usually at one end.
    text_.replace(max_kept_bytes / 2, max_kept_bytes / 4,
                  "\n[Kiln left out the middle of this output]\n");
    is_truncated_ = true;
  }
}

}  // namespace kiln::toolchain
