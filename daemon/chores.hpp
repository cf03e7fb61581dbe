// Answers that take a while, or are long: about a tag's entries, or to an import.
//
// A chore goes a step at a time, and takes the next only when the client has read the last. So the
// daemon holds one entry of it at most, and no thread waits for a client.
#pragma once

#include <memory>

#include "daemon/services.hpp"

namespace kiln::daemon {

class Chore : public std::enable_shared_from_this<Chore> {
 public:
  /// These throw if the user has too many already.
  static std::shared_ptr<Chore> for_tag(Services& services, uid_t user, schema::TagAction action,
                                        std::string tag);
  static std::shared_ptr<Chore> for_import(Services& services, const Peer& peer, Fd bundle);

  Chore(const Chore&) = delete;
  Chore& operator=(const Chore&) = delete;
  virtual ~Chore() = default;

  /// Later calls `then` with messages to send. The last step's end with Done.
  void step(std::function<void(std::vector<std::string>, bool is_done)> then);

 protected:
  Chore(Services& services, uid_t user, Lane first_lane);

  /// On a worker, in `lane`.
  virtual void work() = 0;
  /// After it, on the daemon's thread.
  virtual void settle(const std::function<void()>& then) { then(); }

  Services& services;
  const uid_t user;
  Lane lane;
  std::vector<std::string> messages;
  cache::Counters counters;
  bool is_done = false;

 private:
  std::string error_;
  std::shared_ptr<void> share_;  ///< Its count of owners is the user's number of chores, and one.
};

}  // namespace kiln::daemon
