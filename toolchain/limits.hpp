// The largest command that Kiln caches. Past one of these the compiler still runs, and the reason
// is counted. docs/limits.md has them too.
#pragma once

#include <cstddef>

namespace kiln::toolchain {

struct Limit {
  size_t most;
  const char* reason;
};

namespace limits {

/// It must fit in a message, with the rest of its job.
inline constexpr Limit source_bytes{size_t{48} << 20, "has over 48 MiB of source text"};
inline constexpr Limit signature_bytes{size_t{1} << 20, "has a signature of over 1 MiB"};
/// Staging lengthens a command, and the kernel usually takes 2 MiB.
inline constexpr Limit argument_bytes{size_t{1} << 20, "has over 1 MiB of arguments"};
inline constexpr Limit arguments{20'000, "has over 20,000 arguments"};
/// A response file can hold a word that the kernel would not pass on, which is one of 128 KiB.
inline constexpr Limit word_bytes{size_t{120} << 10, "has an argument of over 120 KiB"};
inline constexpr Limit response_bytes{size_t{1} << 20, "has over 1 MiB of response files"};
inline constexpr Limit response_depth{32, "has response files more than 32 deep"};

}  // namespace limits
}  // namespace kiln::toolchain
