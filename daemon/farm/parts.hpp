// Bytes of any size in a stream, under their digest, in pieces that each fit a message.
#pragma once

#include <functional>

#include "daemon/farm/bus.hpp"

namespace kiln::farm {

/// Called between pieces. It throws to give up.
using Checkpoint = std::function<void()>;

/// Whether this much would leave half of the stream to others.
bool fits(Bus& bus, const Stream& stream, uint64_t bytes);

void store_part(
    Bus& bus, const Stream& stream, const schema::Part& part, std::string_view bytes,
    const Checkpoint& checkpoint = [] {});

enum class Fetched { whole, missing, altered };

/// Passes the pieces to `sink`, which must drop them unless the part turns out whole.
Fetched fetch_part(Bus& bus, const Stream& stream, const schema::Part& part,
                   const std::function<void(std::string_view)>& sink);

}  // namespace kiln::farm
