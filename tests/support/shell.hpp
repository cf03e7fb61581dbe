// Commands, files and variables, for tests.
#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include <functional>
#include <memory>
#include <optional>
#include <ostream>
#include <string>

namespace kiln::test {

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool is_sanitized = true;
#else
inline constexpr bool is_sanitized = false;
#endif

/// The build tree, which a Lab's commands have as $BUILD_DIR. It is not compiled in, so that the
/// tests' objects are the same in every one.
std::string build_directory();

struct Ran {
  int status;  ///< As a shell gives it.
  std::string out;
  std::string err;

  bool operator==(const Ran&) const = default;
};
std::ostream& operator<<(std::ostream& stream, const Ran& ran);

/// A shell command in the background. Begin it with `exec` for pid() to be the program's own.
/// Its process group is killed if it is not waited for.
class Process {
 public:
  explicit Process(const std::string& command);
  Process(Process&&) noexcept;
  ~Process();

  [[nodiscard]] pid_t pid() const;
  Ran wait();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

Ran run(const std::string& command);
/// The command's standard output. Throws, showing everything, if it fails.
std::string must(const std::string& command);
/// Runs the command with --json, and gives a Python expression of what it prints, which is `j`.
std::string pick(const std::string& command, const std::string& expression);
/// Starts `count` copies at once, each with its number in $I. Throws if one fails.
void must_all(int count, const std::string& command);

/// Makes the parent directories too. A text that starts with #! is made executable.
void write(const std::string& path, const std::string& text);
std::string read(const std::string& path);

bool is_running(pid_t process);
/// Throws, naming `what`, if the condition does not hold within a minute.
void wait_until(const std::string& what, const std::function<bool()>& condition);

/// Says why the test, or a part of it, cannot run here. Unless it also fails, it then counts as
/// skipped, which CI allows only for the reasons in tests/run_tests.py.
void skip(const std::string& reason);
bool has_skipped();
/// Calls skip() and gives true, if `program` is not on PATH.
bool skip_without(const std::string& program);
/// The same, if Kiln is built with a sanitizer, which cannot work together with `what`.
bool skip_if_sanitized(const std::string& what);

/// Sets an environment variable, or with no value unsets it, for its own lifetime.
class Variable {
 public:
  Variable(std::string name, const std::optional<std::string>& value);
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;
  ~Variable();

 private:
  std::string name_;
  std::optional<std::string> before_;
};

/// While it lives, this process can write to no file.
class RefusedWrites {
 public:
  RefusedWrites();
  RefusedWrites(const RefusedWrites&) = delete;
  RefusedWrites& operator=(const RefusedWrites&) = delete;
  ~RefusedWrites();

 private:
  rlimit usual_{};
};

}  // namespace kiln::test
