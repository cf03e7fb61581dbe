// Notices when a program outside a run writes to one of the run's outputs.
//
// A run writes its outputs where the caller asked, and Kiln reads them afterwards. If another build
// wrote to the same path meanwhile, those bytes must not be stored. inotify does not say who acted,
// so this compares its count of each kind of event with the run's own.
#pragma once

#include <array>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "base/descriptor.hpp"

namespace kiln::toolchain {

bool is_open_for_writing(const std::string& path);

class WriteWatch {
 public:
  enum Event { closed_after_writing, renamed_onto, taken_away };

  /// Call before the run's first change to `path`. Gives the number by which to name it.
  size_t watch(const std::string& path);
  /// The run is about to cause this event.
  void expect(size_t file, Event event);
  /// Whether only the run has written to the file, and nothing has it open for writing now. False
  /// too if the kernel could not tell. Ask after reading the file.
  bool was_undisturbed(size_t file, const std::string& path);
  /// Stops watching, and does not wait for the kernel, which takes some milliseconds over that.
  void end();

 private:
  struct File {
    int directory;
    std::string name;
    std::array<int, 3> expected{};
  };

  void read_events();
  /// Linkers that write to one directory can fill the kernel's queue of events in under a second.
  void keep_reading(const std::stop_token& stop);

  Fd events_;
  std::vector<File> files_;
  bool has_lost_events_ = false;
  std::mutex mutex_;  ///< For the two above.
  std::jthread reader_;
};

}  // namespace kiln::toolchain
