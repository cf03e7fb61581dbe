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
  pointer_to_this_ = &first_link;
  if (next_ != nullptr) next_->pointer_to_this_ = &next_;
}

Link::~Link() {
  const std::lock_guard lock(mutex);
  close();
  *pointer_to_this_ = next_;
  if (next_ != nullptr) next_->pointer_to_this_ = pointer_to_this_;
}

void Link::close_all_in_child() {
  for (Link* link = first_link; link != nullptr; link = link->next_) link->close();
  mutex.unlock();
}

}  // namespace kiln::client
