// The name under which a request's entries are filed.
#pragma once

#include <sys/types.h>

#include "base/digest.hpp"
#include "schema/build_generated.h"

namespace kiln::cache {

/// Who may be served an entry. It is part of the key, so no look-up can cross from one scope into
/// another. What a caller compiled is in that user's scope, or a trusted group's.
struct Scope {
  enum class Kind : char { user = 'u', group = 'g' };
  Kind kind;
  uint32_t id;

  static Scope of_user(uid_t user) { return {Kind::user, user}; }
  static Scope of_group(gid_t group) { return {Kind::group, group}; }
};

Digest key_of(const schema::Request& request, Scope scope);

/// The key of a sandboxed build, which is in everyone's scope. It covers every byte that the
/// sandbox is given, so only someone who holds the same inputs can reach the result, whatever ran
/// inside.
Digest key_of_order(std::string_view order, std::string_view pack);

}  // namespace kiln::cache
