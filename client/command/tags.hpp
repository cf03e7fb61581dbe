// Asking the daemon about a tag.
#pragma once

#include "client/connection.hpp"

namespace kiln::command {

client::Counters ask_about(
    const Settings& settings, const std::string& tag, schema::TagAction action,
    const std::function<void(const schema::Message&)>& hear = [](const auto&) {});

/// "1 entry" or "3 entries".
std::string count_of(uint64_t count, std::string_view one, std::string_view many);

}  // namespace kiln::command
