// A finished execution of an action, checked for form. Every result comes to the store as a Build.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cache/action_key.hpp"
#include "cache/action_result.hpp"
#include "cache/store/entry.hpp"
#include "schema/codec.hpp"

namespace kiln::daemon {

/// What was built, in the terms of the ledger and the store.
struct Description {
  /// Throws if the recipe has no action.
  static Description of(schema::RecipeT recipe);
  [[nodiscard]] Digest key_in(cache::Scope scope) const;

  std::string label;
  std::string tool;
  std::string recipe{};
  std::string outline{};  ///< The recipe less its sources, for `kiln why`; empty if it is large.
};

enum class Provenance {
  built,    ///< For this request.
  joined,   ///< For another daemon's request, while this one waited.
  fetched,  ///< It had been built earlier, elsewhere.
};

struct Build {
  /// Makes a build of an untrusted outcome. Throws for a result that could not be served.
  /// With `may_borrow`, a large output need not be sealed. The store then checks its read lease.
  static Build check(schema::OutcomeT outcome, std::vector<Fd> outputs, bool may_borrow = false);

  /// Zero unless the build is cacheable.
  [[nodiscard]] Digest trace_digest() const {
    return outcome.reuse == schema::Reuse::cacheable ? Digest::of(*result.trace) : Digest{};
  }
  [[nodiscard]] cache::EntryId id() const { return {key, trace_digest()}; }

  uid_t user = 0;
  Digest key{};
  Description description{};
  schema::OutcomeT outcome{};  ///< Less the trace and the report, which are in `result`.
  cache::ActionResult result{};
  bool has_borrowed_output = false;  ///< One is the builder's own file, and is only for the store.
  bool failed = false;
  bool redirect = false;
  bool is_imported = false;
  bool is_foreign =
      false;  ///< Its user trusts whoever built it, but must not sign it as their own.
  Provenance provenance = Provenance::built;
  std::string attestation{};       ///< The signed manifest, if a worker built it.
  std::optional<Digest> origin{};  ///< The key of the shared entry that this is a copy of.
};

/// Up to 500 bytes of a report's stream, from its first error on, with "..." for each placeholder.
std::string first_error(std::string_view pattern);

/// A client's text, cut to a length that is safe to keep.
std::string short_text(std::string_view text);

}  // namespace kiln::daemon
