#include "base/socket.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>

#include "base/error.hpp"
#include "base/files.hpp"

namespace kiln {
namespace {

constexpr int socket_type = SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK;

/// Calls `bind` or `connect`. An address holds 107 bytes, so a longer path goes by way of a
/// descriptor of its directory.
bool with_address(decltype(connect)* call, const Fd& socket, std::string path) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  Fd directory;
  if (path.size() >= sizeof address.sun_path) {
    directory = try_open(std::string(directory_name(path)), O_PATH | O_DIRECTORY);
    if (!directory) return false;
    path = concat("/proc/self/fd/", directory.get(), '/', base_name(path));
  }
  if (path.size() >= sizeof address.sun_path) {
    errno = ENAMETOOLONG;
    return false;
  }
  path.copy(address.sun_path, path.size());
  return call(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
}

}  // namespace

Fd make_socket() {
  Fd result(socket(AF_UNIX, socket_type, 0));
  if (!result) fail_errno("cannot make a socket");
  return result;
}

std::pair<Fd, Fd> make_socket_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, socket_type, 0, ends.data()) != 0) fail_errno("cannot make a socket");
  return {Fd(ends[0]), Fd(ends[1])};
}

bool connect_socket(const Fd& socket, const std::string& path) {
  return with_address(connect, socket, path);
}

Fd listen_at(const std::string& path, mode_t mode) {
  if (struct stat status{}; lstat(path.c_str(), &status) == 0) {
    if (!S_ISSOCK(status.st_mode)) fail("cannot listen at ", path, ": it is not a socket");
    if (connect_socket(make_socket(), path) || errno != ECONNREFUSED) {
      fail("cannot listen at ", path, ": another program listens there");
    }
    unlink(path.c_str());
  }
  Fd socket = make_socket();
  if (!with_address(bind, socket, path) || chmod(path.c_str(), mode) != 0 ||
      listen(socket.get(), SOMAXCONN) != 0) {
    fail_errno("cannot listen at ", path);
  }
  return socket;
}

std::string address_of(const Fd& socket) {
  sockaddr_un address{};
  socklen_t size = sizeof address - 1;
  getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &size);
  return address.sun_path;
}

ucred peer_of(const Fd& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
    fail_errno("cannot identify a socket's peer");
  }
  return peer;
}

std::vector<gid_t> groups_of_peer(const Fd& socket) {
  std::vector<gid_t> groups(32);
  for (bool whole = false; !whole;) {
    socklen_t size = groups.size() * sizeof(gid_t);
    whole = getsockopt(socket.get(), SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size) == 0;
    if (!whole && errno != ERANGE) fail_errno("cannot identify a socket's peer");
    groups.resize(size / sizeof(gid_t));
  }
  groups.push_back(peer_of(socket).gid);
  return groups;
}

}  // namespace kiln
