// A finished run, checked for form. Whoever ran the compiler, it comes to the store as this.
#pragma once

#include <string>
#include <vector>

#include "cache/hot_set.hpp"
#include "schema/codec.hpp"

namespace kiln::daemon {

/// What a build is of, for the ledger and the store.
struct Subject {
  std::string signature;
  std::string compiler;
  std::string recipe;

  /// Throws if the recipe has no request.
  static Subject of(const schema::RecipeT& recipe);
};

struct Build {
  /// Takes nothing on trust, and throws for a result that could not be served.
  static Build check(schema::OutcomeT outcome, std::vector<Fd> outputs);

  uid_t user = 0;
  Digest key{};
  Subject subject{};
  schema::OutcomeT outcome{};  ///< Less the trace and the report, which are in the parcel.
  cache::Parcel parcel{};
  bool failed = false;
  bool redirect = false;
};

/// A caller's text, cut to a length that is safe to keep.
std::string short_text(std::string_view text);

}  // namespace kiln::daemon
