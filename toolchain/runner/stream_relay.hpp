// Reads one of a compiler's output streams, keeps it, and may pass it on as it comes.
#pragma once

#include <string>

#include "base/descriptor.hpp"

namespace kiln::toolchain {

class StreamRelay {
 public:
  /// The compiler gets a terminal if the descriptor `model` is one, and otherwise a pipe. With
  /// `passes_on`, all that it prints is written to `model`. A negative `model` is none.
  StreamRelay(int model, bool passes_on);

  /// The end for the compiler. Close it once that has been started.
  Fd& writer() { return pipe_.writer; }
  /// Negative once the stream has ended.
  [[nodiscard]] int reader() const { return pipe_.reader.get(); }
  /// Call when reader() is readable. It blocks while the caller's stream is full.
  void transfer();

  [[nodiscard]] std::string& text() { return text_; }
  [[nodiscard]] bool is_truncated() const { return is_truncated_; }
  /// Why the caller's stream refused a write, or zero. The compiler's own stream is then closed.
  [[nodiscard]] int error() const { return error_; }

 private:
  Pipe pipe_;
  int destination_;
  std::string text_;
  bool is_truncated_ = false;
  int error_ = 0;
};

}  // namespace kiln::toolchain
