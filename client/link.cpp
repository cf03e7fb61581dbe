#include "client/link.hpp"

#include <pthread.h>

namespace kiln::client {
namespace {

constinit std::mutex mutex;
constinit Link* first_link = nullptr;

}  // namespace

const int Link::fork_handlers =
    pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, close_all_in_child);

std::mutex& fork_mutex() { return mutex; }

Link::Link(const std::function<Fd()>& open) : Channel(Fd()) {
  const std::lock_guard lock(mutex);
  Channel::operator=(Channel(open()));
  next_ = std::exchange(first_link, this);
}

Link::~Link() {
  const std::lock_guard lock(mutex);
  close();
  Link** at = &first_link;
  while (*at != this) at = &(*at)->next_;
  *at = next_;
}

void Link::close_all_in_child() {
  for (Link* link = first_link; link != nullptr; link = link->next_) link->close();
  mutex.unlock();
}

}  // namespace kiln::client
