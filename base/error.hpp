// Exceptions whose message names the operation.
#pragma once

#include <cerrno>
#include <stdexcept>
#include <system_error>

#include "base/text.hpp"

namespace kiln {

template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw std::runtime_error(concat(parts...));
}

/// Throws "PARTS: the text of errno".
template <class... Parts>
[[noreturn]] void fail_errno(const Parts&... parts) {
  int code = errno;
  throw std::system_error(code, std::generic_category(), concat(parts...));
}

/// Repeats a system call that a signal interrupted.
template <class Call>
auto uninterrupted(Call call) {
  for (;;) {
    auto result = call();
    if (result != -1 || errno != EINTR) return result;
  }
}

}  // namespace kiln
