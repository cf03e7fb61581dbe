#include "client/runner.hpp"

#include "base/error.hpp"

namespace kiln::client {

Runner::Runner(schema::ErrandT errand, const Fd* memo) : errand_(std::move(errand)) {
  try {
    // The far end is closed again before any fork can copy it, or its closing would go unnoticed.
    link_.emplace([this] { return toolchain::start_runner(child_); });
    toolchain::send_errand(*link_, errand_, memo);
  } catch (const std::runtime_error& error) {
    give_up(error);
  }
}

std::variant<toolchain::Finished, toolchain::Order> Runner::collect() {
  try {
    if (link_) return toolchain::receive_reply(*link_);
  } catch (const std::runtime_error& error) {
    give_up(error);
  }
  if (errand_.job->request->stands_in) fail(trouble_);
  return toolchain::run_directly(*errand_.job, trouble_);
}

void Runner::give_up(const std::exception& error) {
  link_.reset();
  child_.reset();
  trouble_ = error.what();
}

}  // namespace kiln::client
