#include "client/cli/daemon_requests.hpp"

#include "client/cli/output.hpp"

namespace kiln::cli {

using client::Connection;
using client::Counters;

Counters ask(Connection& connection, Frame request, const Listener& on_message) {
  ProgressBar bar;
  return connection.stream(std::move(request), [&](const schema::Message& message) {
    if (const auto* progress = message.body_as_Progress())
      bar.show(progress->done(), progress->total());
    if (on_message) on_message(message);
  });
}

std::string forgotten_requests(uint64_t count) {
  return concat("the ledger no longer has ", count,
                " or more of the tag's requests, so repeat its run under a new tag");
}

QueryAnswer query(Connection& connection, const schema::QueryT& wanted) {
  QueryAnswer answer;
  auto take = [](auto& rows, auto& more) { std::ranges::move(more, back_inserter(rows)); };
  auto on_message = [&](const schema::Message& message) {
    const schema::Chunk* chunk = message.body_as_Chunk();
    if (chunk == nullptr) return;
    const std::string bytes(schema::text(chunk->bytes()));
    auto rows = schema::decode<schema::QueryResult>(bytes, "answer");
    take(answer.misses, rows.misses);
    take(answer.requests, rows.requests);
    take(answer.entries, rows.entries);
    take(answer.activities, rows.activities);
    take(answer.settings, rows.settings);
    take(answer.pins, rows.pins);
    take(answer.damage, rows.damage);
    take(answer.near_misses, rows.near_misses);
  };
  answer.counters = ask(connection, {schema::encode_message(wanted)}, on_message);
  return answer;
}

QueryAnswer query(const Settings& settings, const schema::QueryT& wanted) {
  return query(*Connection::open_or_start(settings), wanted);
}

std::string describe(const schema::PastDamageT& damage) {
  const std::string repeats = damage.count > 1 ? concat(damage.count, " times, last ") : "";
  const std::string loss = "; " + count_of(damage.lost_entries, "entry", "entries") + " lost";
  return concat(damage.description, " (", repeats, when(damage.time),
                damage.lost_entries != 0 ? loss : "", ')');
}

}  // namespace kiln::cli
