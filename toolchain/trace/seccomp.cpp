#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <thread>
#include <vector>

#include "base/channel.hpp"
#include "base/error.hpp"
#include "base/socket.hpp"
#include "toolchain/trace/tracer.hpp"

namespace kiln::toolchain {
namespace {

// Linux 6.6: run the supervisor on the stopped process's own core.
constexpr unsigned long set_listener_flags = _IOW('!', 4, uint64_t);
constexpr uint64_t wake_synchronously = 1;

constexpr sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
constexpr sock_filter notify = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF);

sock_filter load(size_t offset) {
  return BPF_STMT(BPF_LD | BPF_W | BPF_ABS, static_cast<uint32_t>(offset));
}
sock_filter load_argument(int index) { return load(offsetof(seccomp_data, args) + index * 8); }
sock_filter jump(uint16_t test, uint32_t value, uint8_t if_true, uint8_t if_false) {
  return {static_cast<uint16_t>(BPF_JMP | test | BPF_K), if_true, if_false, value};
}

std::vector<sock_filter> filter_for(const WatchedCall& call) {
  if (call.effect == Effect::read_input) {
    return {load_argument(0), jump(BPF_JEQ, 0, 0, 1), notify, allow};
  }
  if (call.effect == Effect::look && call.flags >= 0) {  // glibc makes `fstat` of these.
    return {load_argument(call.directory),
            jump(BPF_JEQ, static_cast<uint32_t>(AT_FDCWD), 3, 0),
            load_argument(call.flags),
            jump(BPF_JSET, AT_EMPTY_PATH, 0, 1),
            allow,
            notify};
  }
  return {notify};
}

std::vector<sock_filter> make_filter() {
  std::vector<sock_filter> filter{load(offsetof(seccomp_data, arch)),
                                  jump(BPF_JEQ, native_architecture(), 1, 0), notify,
                                  load(offsetof(seccomp_data, nr))};
  for (const WatchedCall& call : watched_calls()) {
    const std::vector<sock_filter> body = filter_for(call);
    filter.push_back(jump(BPF_JEQ, call.number, 0, body.size()));
    filter.insert(filter.end(), body.begin(), body.end());
  }
  filter.push_back(allow);
  return filter;
}

/// Before 5.5 a listener could be had, but it could not let a call go on.
bool can_continue_calls() {
  utsname system{};
  return uname(&system) == 0 && strverscmp(system.release, "5.5") >= 0;
}

class SeccompTracer final : public Tracer {
 public:
  explicit SeccompTracer(Observer observer) : observer_(std::move(observer)) {
    std::tie(parent_end_, child_end_) = make_socket_pair();
  }

  ~SeccompTracer() override {
    stop_.writer = Fd();
    if (thread_.joinable()) thread_.join();
  }

  bool enter() override {
    std::vector<sock_filter> filter = make_filter();
    const sock_fprog program{static_cast<unsigned short>(filter.size()), filter.data()};
    if (!can_continue_calls() || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0) return false;
    // The second flag keeps a signal from failing a call with EINTR while it waits for us.
    for (unsigned long optional : {SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, 0UL}) {
      const auto flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW;
      Fd listener(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags | optional, &program));
      if (!listener) continue;
      Frame frame;
      frame.descriptors.push_back(std::move(listener));
      Channel(std::move(child_end_)).send(std::move(frame));
      return true;
    }
    return false;
  }

  bool attach(pid_t /*child*/) override {
    child_end_ = Fd();
    auto frame = Channel(std::move(parent_end_)).receive();
    if (!frame) return false;
    listener_ = std::move(frame->descriptors.at(0));
    ioctl(listener_.get(), set_listener_flags, wake_synchronously);
    thread_ = std::thread([this] { serve(); });
    return true;
  }

 private:
  void serve() {
    for (;;) {
      std::array<pollfd, 2> watched{
          {{listener_.get(), POLLIN, 0}, {stop_.reader.get(), POLLIN, 0}}};
      uninterrupted([&] { return poll(watched.data(), watched.size(), -1); });
      if ((watched[0].revents & POLLIN) == 0) return;
      seccomp_notif request{};
      if (ioctl(listener_.get(), SECCOMP_IOCTL_NOTIF_RECV, &request) != 0) continue;
      SystemCall call{static_cast<pid_t>(request.pid),
                      request.data.arch,
                      request.data.nr,
                      request.data.instruction_pointer,
                      {}};
      std::ranges::copy(request.data.args, call.arguments.begin());
      decode(call, observer_);
      seccomp_notif_resp response{request.id, 0, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE};
      ioctl(listener_.get(), SECCOMP_IOCTL_NOTIF_SEND, &response);
    }
  }

  Observer observer_;
  Fd parent_end_;
  Fd child_end_;
  Fd listener_;
  Pipe stop_;
  std::thread thread_;
};

}  // namespace

std::unique_ptr<Tracer> make_seccomp_tracer(Observer observer) {
  return std::make_unique<SeccompTracer>(std::move(observer));
}

}  // namespace kiln::toolchain
