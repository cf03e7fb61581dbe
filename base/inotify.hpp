// Reads what an inotify descriptor has to report.
#pragma once

#include <sys/inotify.h>
#include <unistd.h>

#include <array>

#include "base/descriptor.hpp"

namespace kiln {

/// Gives `handle` each event that is queued. The descriptor must not block.
void drain_events(const Fd& inotify, const auto& handle) {
  alignas(inotify_event) std::array<char, 16 << 10> buffer;
  for (ssize_t size = 0; (size = read(inotify.get(), buffer.data(), buffer.size())) > 0;) {
    for (const char* at = buffer.data(); at < buffer.data() + size;) {
      const auto& event = *reinterpret_cast<const inotify_event*>(at);
      at += sizeof event + event.len;
      handle(event);
    }
  }
}

}  // namespace kiln
