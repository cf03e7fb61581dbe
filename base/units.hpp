// Quantities as people write and read them. The parsers throw, saying what they expected.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace kiln {

using Duration = std::chrono::milliseconds;

/// "4096", "10G", "10 GiB" or "1.5gb". KB, MB, GB and TB are powers of 1000, and the rest of 1024.
uint64_t parse_size(std::string_view text);
/// "90" (seconds), "500ms", "30s", "10 min", "2h" or "7d".
Duration parse_duration(std::string_view text);
uint64_t parse_count(std::string_view text);

std::string format_size(uint64_t bytes);
std::string format_duration(Duration duration);

}  // namespace kiln
