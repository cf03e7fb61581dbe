// What two versions of Kiln must agree on to work together.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace kiln::schema {

/// Rises only when old and new messages cannot be told apart. Any other change gets a feature.
inline constexpr uint32_t protocol_version = 2;

/// Part of every key. It rises when a fault is found that could have stored wrong results. Earlier
/// entries then still open, list and export, and `kiln warm` builds them again, but no request
/// finds them.
inline constexpr uint32_t generation = 2;

/// The client lists its features in Hello, and the daemon answers with those that it has too. A
/// message field that the other side must not ignore needs a feature of its own.
namespace feature {

/// The daemon keys an Action by its kind, its generation and every one of its fields.
inline constexpr std::string_view actions = "actions-1";
/// The daemon's sandbox honours every field of a SandboxJob. Without it, callers build alone.
inline constexpr std::string_view sandbox_jobs = "sandbox-jobs-1";

inline constexpr std::array all{actions, sandbox_jobs};
/// A client does without a daemon that lacks one of these.
inline constexpr std::array required{actions};

}  // namespace feature
}  // namespace kiln::schema
