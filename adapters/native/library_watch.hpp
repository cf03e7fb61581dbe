// Sees which files and variables a compiler that is a library, such as NVRTC, looks at.
//
// It runs inside the program, where no tracer may stop it. But it reaches files and variables only
// through the C library, so the addresses that it imports are replaced by ones that take note. No
// other library's calls are affected, and each call's result is as it would have been.
#pragma once

#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "client/lookup/declared_inputs.hpp"

namespace kiln::adapters {

/// Has a loaded library report to LibraryWatches from now on. False if it is not loaded, or opens
/// files through the C++ library, where they would not be seen.
bool intercept_calls(const std::string& library);

/// While it lives, what intercepted libraries do on this thread goes to `inputs`. What they do on a
/// thread with no watch, such as a helper of theirs, goes to every watch.
class LibraryWatch {
 public:
  /// `untraced` are the directories of the compiler's own temporary files and outputs.
  LibraryWatch(client::DeclaredInputs& inputs, std::vector<std::string> untraced);
  LibraryWatch(const LibraryWatch&) = delete;
  LibraryWatch& operator=(const LibraryWatch&) = delete;
  ~LibraryWatch();

  enum class Use { look, list, write };
  void note_path(const std::string& path, Use use);
  /// Notes all that the library looked at in another process, as if it had done so in this one.
  void note_trace(const schema::Trace& trace);

 private:
  /// Whether the compiler has written it. It must be gone again by the time that the watch ends.
  bool is_own_file(const std::string& path, Use use);

  client::DeclaredInputs& inputs_;
  std::vector<std::string> untraced_;
  std::vector<std::string> working_directories_;  ///< Its real path, and $PWD if that is another.
  std::mutex written_mutex_;
  std::set<std::string> written_;
};

}  // namespace kiln::adapters
