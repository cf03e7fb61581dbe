#include "engine/graph/site.hpp"

#include <utility>

#include <kiln/client.hpp>

#include "engine/tensor/text.hpp"

namespace kiln::engine {
namespace {

thread_local const Blame* innermost = nullptr;

std::string place_of(const Site& site) {
  return printable(site.file) + ":" + std::to_string(site.line);
}

}  // namespace

std::string to_string(const SharedSite& site) {
  return site ? printable(site->operation) + " at " + place_of(*site) : "";
}

Blame::Blame(std::string_view operation, Location location)
    : Blame(current() ? current()
                      : std::make_shared<const Site>(
                            Site{std::string(operation), location.file, location.line})) {}

Blame::Blame(SharedSite site) : site_(std::move(site)), outer_(std::exchange(innermost, this)) {}

Blame::~Blame() { innermost = outer_; }

SharedSite Blame::current() { return innermost != nullptr ? innermost->site_ : nullptr; }

void refuse(const std::string& cause) {
  const SharedSite site = Blame::current();
  if (!site) throw Error(cause);
  throw Error(printable(site->operation) + ": " + cause + "\n  at " + place_of(*site));
}

}  // namespace kiln::engine
