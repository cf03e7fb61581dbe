#include "tests/support/machine.hpp"

#include <sched.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/process.hpp"

namespace kiln::test {
namespace {

std::string become(uid_t uid, const std::string& groups = "") {
  return concat("setpriv --reuid=", uid, " --regid=", uid,
                groups.empty() ? " --clear-groups " : " --groups=" + groups + ' ');
}

}  // namespace

bool skip_without_mounts() {
  static const bool has_own =
      unshare(CLONE_NEWNS) == 0 && run("mount --make-rprivate /").status == 0;
  if (!has_own) skip("mounting needs root");
  return !has_own;
}

Mount::Mount(const std::string& arguments, const std::string& directory)
    : directory_(absolute_path(directory)) {
  must("mount " + arguments + ' ' + directory_);
}

Mount::~Mount() { run("umount --lazy " + directory_); }

Mount mount_disk_for_store(const Lab& lab) {
  const std::string store = lab.dir() + "/store";
  must("truncate -s 256M disk && mkfs.ext4 -q disk && mkdir -p " + store);
  return {"-o loop disk", store};
}

bool Machine::skip_if_impossible() {
  if (geteuid() != 0 || run(become(uid(1)) + "true").status != 0) {
    skip("only root can act as several users");
    return true;
  }
  const Ran trial =
      run(become(uid(0)) +
          "bwrap --unshare-all --unshare-user --disable-userns --ro-bind / / --proc /proc true");
  if (trial.status != 0) skip("bubblewrap cannot run here: " + trial.err);
  return trial.status != 0;
}

std::string open_to_all(const Lab& lab) {
  umask(0022);
  must(concat("chmod 755 .. . && chmod 1777 ", lab.temporary(), " && mkdir prefix",
              " && cp -r $BUILD_DIR/bin $BUILD_DIR/libexec prefix && chmod -R a+rX prefix"));
  return concat(lab.path("prefix/bin"), ':', environment_value("PATH"));
}

Machine::Machine(const std::string& settings, bool started) {
  variables_.emplace_back("PATH", open_to_all(lab));
  must(concat("mkdir homes homes/socket && chown ", uid(0), " homes/socket"));
  test::write("kilnd.toml", settings);

  variables_.emplace_back("KILN_SOCKET", socket());
  if (started) start();
}

void Machine::start(const std::string& prefix) {
  daemon_.emplace(concat("exec ", become(uid(0)), prefix,
                         " kilnd --system --config kilnd.toml --store ", store(), " --socket ",
                         socket(), " 2>>kilnd.log"));
  wait_until("the daemon listens", [&] {
    if (!is_running(daemon())) fail("the daemon ended: ", log());
    return run("kiln stats").status == 0;
  });
}

Ran Machine::stop(int signal) {
  kill(daemon(), signal);
  return daemon_->wait();
}

void Machine::reload(const std::string& settings) const {
  const size_t before = log().size();
  test::write(lab.path("kilnd.toml"), settings);
  kill(daemon(), SIGHUP);
  wait_until("the daemon has read its settings", [&] {
    const std::string logged = log().substr(before);
    return contains(logged, "settings are reloaded") || contains(logged, "settings stay");
  });
}

std::string Machine::home(int user) const {
  std::string path = lab.path(concat("homes/", user));
  if (mkdir(path.c_str(), 0700) == 0 && chown(path.c_str(), uid(user), uid(user)) != 0) {
    fail_errno("cannot give away ", path);
  }
  return path;
}

std::string Machine::as(int user, const std::string& command, const std::string& groups) const {
  return concat("cd ", home(user), " && HOME=$PWD exec ", become(uid(user), groups), "/bin/sh -c ",
                shell_word(command));
}

void Machine::write(int user, const std::string& path, const std::string& text) const {
  test::write(concat(home(user), '/', path), text);
  must(concat("chown -R ", uid(user), ' ', home(user)));
}

std::int64_t Machine::stat(int user, const std::string& name) const {
  const std::string json = must(as(user, "kiln stats --json"));
  const std::string own = json.substr(json.find("\"users\""));
  return counter_in(own.substr(0, own.find("\n  }")), name);
}

}  // namespace kiln::test
