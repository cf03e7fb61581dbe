#include "toolchain/trace/write_watch.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <functional>

#include "base/files.hpp"
#include "base/inotify.hpp"
#include "base/process.hpp"
#include "toolchain/trace/stamp_trust.hpp"

namespace kiln::toolchain {

bool is_open_for_writing(const std::string& path) {
  const Fd file = try_open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
  return file && has_writer(file).value_or(false);
}

size_t WriteWatch::watch(const std::string& path) {
  const std::scoped_lock lock(mutex_);
  if (!events_) {
    events_ = Fd(inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
    if (events_) reader_ = std::jthread(std::bind_front(&WriteWatch::keep_reading, this));
  }
  // IN_MODIFY keeps two writers' closings apart, which the kernel would otherwise merge.
  constexpr uint32_t mask = IN_CLOSE_WRITE | IN_MODIFY | IN_MOVED_TO | IN_MOVED_FROM | IN_DELETE;
  const int directory =
      inotify_add_watch(events_.get(), normalize_path(directory_name(path)).c_str(), mask);
  read_events();  // Those so far are of no concern to this file.
  files_.push_back({directory, std::string(base_name(path))});
  return files_.size() - 1;
}

void WriteWatch::expect(size_t file, Event event) {
  const std::scoped_lock lock(mutex_);
  ++files_[file].expected[event];
}

void WriteWatch::keep_reading(const std::stop_token& stop) {
  const Fd stopped(eventfd(0, EFD_CLOEXEC));
  const std::stop_callback wake(stop, [&] { eventfd_write(stopped.get(), 1); });
  std::array<pollfd, 2> watched{{{stopped.get(), POLLIN, 0}, {events_.get(), POLLIN, 0}}};
  // The pause lets events gather, so that a writer does not wake this thread with each write.
  while (stopped && poll(watched.data(), 2, -1) >= 0 && poll(watched.data(), 1, 10) == 0) {
    const std::scoped_lock lock(mutex_);
    read_events();
  }
}

void WriteWatch::read_events() {
  drain_events(events_, [&](const inotify_event& event) {
    has_lost_events_ |= (event.mask & IN_Q_OVERFLOW) != 0;
    if (event.len == 0 || (event.mask & IN_MODIFY) != 0) return;
    const Event kind = (event.mask & IN_CLOSE_WRITE) != 0 ? closed_after_writing
                       : (event.mask & IN_MOVED_TO) != 0  ? renamed_onto
                                                          : taken_away;
    for (File& file : files_) {
      if (file.directory == event.wd && file.name == event.name) --file.expected[kind];
    }
  });
}

bool WriteWatch::was_undisturbed(size_t file, const std::string& path) {
  if (is_open_for_writing(path)) return false;
  const std::scoped_lock lock(mutex_);
  read_events();
  return files_[file].directory >= 0 && !has_lost_events_ &&
         std::ranges::min(files_[file].expected) >= 0;
}

void WriteWatch::end() try {
  if (!events_) return;
  reader_ = {};
  const BlockedSignals blocked;  // A later run's signals must not go to that thread.
  std::thread([](Fd /*to_close*/) {}, std::move(events_)).detach();
} catch (const std::system_error&) {
  return;  // There is no thread to be had, and this one has closed the descriptor.
}

}  // namespace kiln::toolchain
