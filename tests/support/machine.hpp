// A lab machine: a system daemon under an account of its own, and users with closed homes.
#pragma once

#include <csignal>

#include "tests/support/lab.hpp"

namespace kiln::test {

/// Lets other users into the lab, and copies Kiln's programs there, since they may be unable to
/// reach the build directory. Gives a PATH that leads to the copies.
std::string open_to_all(const Lab& lab);

/// Gives this process a mount namespace of its own, or calls skip() and gives true.
bool skip_without_mounts();

/// A file system, mounted with these arguments of `mount` while this lives.
class Mount {
 public:
  Mount(const std::string& arguments, const std::string& directory);
  Mount(const Mount&) = delete;
  Mount& operator=(const Mount&) = delete;
  ~Mount();

 private:
  std::string directory_;
};

/// Gives the lab's store an ext4 file system of its own, in the file "disk". It needs mkfs.ext4.
Mount mount_disk_for_store(const Lab& lab);

/// Users are numbered from 1, and 0 is the daemon's account. Commands that are not passed through
/// as() are root's, and reach the same daemon.
class Machine {
 public:
  /// Calls skip() and gives true, unless this process can act as other users and a sandbox can run.
  static bool skip_if_impossible();
  static uid_t uid(int user) { return 61'000 + user; }

  /// `settings` is TOML. With `started` false, start() must be called.
  explicit Machine(const std::string& settings = "", bool started = true);

  /// `prefix` comes before `kilnd` in its command.
  void start(const std::string& prefix = "");
  /// Sends the daemon a signal, and waits for it to end.
  Ran stop(int signal = SIGTERM);
  /// Rewrites the settings file, and waits for the daemon to have read it.
  void reload(const std::string& settings) const;
  [[nodiscard]] pid_t daemon() const { return daemon_->pid(); }
  [[nodiscard]] std::string log() const { return read(lab.path("kilnd.log")); }
  [[nodiscard]] std::string socket() const { return lab.path("homes/socket/kiln"); }
  [[nodiscard]] std::string store() const { return home(0) + "/store"; }

  /// The user's home directory, which is made on first use.
  [[nodiscard]] std::string home(int user) const;
  /// A shell command that runs `command` as the user, at home, in these comma-separated groups.
  [[nodiscard]] std::string as(int user, const std::string& command,
                               const std::string& groups = "") const;
  void write(int user, const std::string& path, const std::string& text) const;
  /// One of the user's own counters.
  [[nodiscard]] std::int64_t stat(int user, const std::string& name) const;

  Lab lab;

 private:
  std::list<Variable> variables_;
  std::optional<Process> daemon_;
};

}  // namespace kiln::test
