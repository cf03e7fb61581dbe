// Makes OpenSSL safe under libnats's threads.
//
// libnats 3.4 reads a TLS connection on one thread while others write to it, which OpenSSL forbids
// (mended in nats.c's pull request 913). The SSL functions here stand in for OpenSSL's, and make
// the threads take turns. No turn waits for the network: a Bus has a write deadline, so its socket
// does not block.

#include <dlfcn.h>

#include <mutex>
#include <optional>
#include <utility>

#include <openssl/ssl.h>

namespace {

/// Nothing joins those threads, so at exit OpenSSL would free what they still use. Only the first
/// call to OpenSSL can tell it not to.
[[gnu::constructor]] void forgo_cleanup() { OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr); }

std::mutex turn;

/// Why this thread's last transfer failed. After its turn, the connection may say another's reason.
thread_local std::optional<int> last_error;

template <class Function>
Function* original(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

int error_of(const SSL* connection, int result) {
  static auto* const get_error = original<decltype(SSL_get_error)>("SSL_get_error");
  return get_error(connection, result);
}

int in_turn(auto* transfer, SSL* connection, auto* bytes, int size) {
  const std::lock_guard lock(turn);
  const int result = transfer(connection, bytes, size);
  last_error = result > 0 ? std::nullopt : std::optional(error_of(connection, result));
  return result;
}

}  // namespace

[[gnu::visibility("default")]] int SSL_read(SSL* connection, void* bytes, int size) {
  static auto* const read = original<decltype(SSL_read)>("SSL_read");
  return in_turn(read, connection, bytes, size);
}

[[gnu::visibility("default")]] int SSL_write(SSL* connection, const void* bytes, int size) {
  static auto* const write = original<decltype(SSL_write)>("SSL_write");
  return in_turn(write, connection, bytes, size);
}

[[gnu::visibility("default")]] int SSL_get_error(const SSL* connection, int result) {
  const std::optional<int> error = std::exchange(last_error, std::nullopt);
  return error ? *error : error_of(connection, result);
}
