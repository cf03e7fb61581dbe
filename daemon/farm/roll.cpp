#include "daemon/farm/roll.hpp"

#include <algorithm>

#include "schema/codec.hpp"

namespace kiln::farm {

std::vector<schema::WorkerStateT> call_roll(Bus& bus) {
  const std::string inbox = bus.new_inbox();
  Subscription answers = bus.subscribe(inbox);
  bus.send(roll_subject, "", inbox);
  std::vector<schema::WorkerStateT> workers;
  for (std::optional<Letter> letter; (letter = answers.next(Duration(300))) && !letter->bounced;) {
    workers.push_back(schema::decode<schema::WorkerState>(letter->bytes, "worker's state"));
  }
  std::ranges::sort(workers, {},
                    [](const auto& worker) { return std::tie(worker.name, worker.machine); });
  return workers;
}

}  // namespace kiln::farm
