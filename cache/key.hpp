// The name under which a request's entries are filed.
#pragma once

#include <sys/types.h>

#include "base/digest.hpp"
#include "schema/build_generated.h"

namespace kiln::cache {

/// Who may be served an entry. It is part of the key, so no look-up can cross from one scope into
/// another. What a caller compiled is in that user's scope; wider ones are for what the daemon
/// itself can vouch for.
struct Scope {
  enum class Kind : char { user = 'u' };
  Kind kind;
  uint32_t id;

  static Scope of_user(uid_t user) { return {Kind::user, user}; }
};

Digest key_of(const schema::Request& request, Scope scope);

}  // namespace kiln::cache
