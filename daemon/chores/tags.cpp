// Reports on a tag's requests, and exports or pins its entries.

#include <set>

#include "base/error.hpp"
#include "cache/bundle.hpp"
#include "daemon/chores/chore.hpp"

namespace kiln::daemon {
namespace {

using schema::encode_message;
using schema::hash_cast;
using schema::TagAction;

class TagChore final : public Chore {
 public:
  TagChore(Services& all, uid_t asker, TagAction action, std::string tag)
      : Chore(all, asker, Lane::writing), action_(action), tag_(std::move(tag)) {}

 private:
  void work() override {
    if (!std::exchange(has_begun_, true)) return begin();
    if (!entries_.empty()) {
      send_entry(entries_.back());
      entries_.pop_back();
      ++sent_;
      send_headway(sent_, sent_ + entries_.size());
    } else {
      is_done = true;
      if (writer_) writer_->finish();
    }
    const std::string made = writer_ ? writer_->take() : "";
    constexpr size_t piece_bytes = size_t{1} << 20;
    for (size_t at = 0; at < made.size(); at += piece_bytes)
      send_piece(std::string_view(made).substr(at, piece_bytes));
  }

  void begin() {
    lane = Lane::building;  // Only this first step uses the ledger and the pins.
    is_done = action_ != TagAction::recipes && action_ != TagAction::bundle;
    if (action_ == TagAction::unpin && tag_.empty()) {
      counters["entries"] = services.store.unpin(user, std::nullopt);
      return;
    }
    const std::vector<schema::TagUseT> uses = services.accounts.ledger().read_tag(user, tag_);
    if (uses.empty()) fail("you have no requests under the tag \"", tag_, '"');
    std::set<Digest> lost;  // Keys. An older entry of a key that has a newer one is no loss.
    for (const schema::TagUseT& use :
         action_ != TagAction::report ? std::span(uses) : std::span<const schema::TagUseT>()) {
      const cache::EntryId id{hash_cast<Digest>(use.key), hash_cast<Digest>(use.trace)};
      if (id.trace == Digest{} || use.failures != 0) continue;
      services.store.get(id) ? entries_.push_back(id) : void(lost.insert(id.key));
    }
    for (const cache::EntryId& id : entries_) lost.erase(id.key);
    counters["missing"] = lost.size();
    if (action_ == TagAction::report) send_uses(uses);
    if (action_ == TagAction::pin) counters["entries"] = services.store.pin(user, entries_);
    if (action_ == TagAction::pin) counters["missing"] += entries_.size() - counters["entries"];
    if (action_ == TagAction::unpin) counters["entries"] = services.store.unpin(user, entries_);
    if (action_ == TagAction::bundle) writer_.emplace(tag_);
  }

  void send_uses(std::span<const schema::TagUseT> uses) {
    while (!uses.empty()) {
      schema::TagUsesT message;
      for (; !uses.empty() && message.uses.size() < 500; uses = uses.subspan(1)) {
        message.uses.push_back(std::make_unique<schema::TagUseT>(uses.front()));
      }
      messages.push_back(encode_message(message));
    }
  }

  void send_entry(const cache::EntryId& id) {
    const cache::Blobs& blobs = services.store.blobs();
    const auto entry = services.store.get(id);
    const auto recipe = entry ? blobs.read(entry->recipe) : std::nullopt;
    cache::Parcel parcel;
    if (recipe && writer_) parcel.complete(*entry, blobs);
    const bool is_whole = recipe && (!writer_ || parcel.is_complete());
    ++counters[is_whole ? "entries" : "missing"];
    if (is_whole && writer_)
      writer_->add({*recipe, parcel, attestation_of(*entry), entry->milliseconds});
    if (is_whole && !writer_) send_piece(*recipe);
  }

  [[nodiscard]] std::string attestation_of(const cache::Entry& entry) const {
    const auto shared =
        entry.origin ? services.store.get({*entry.origin, entry.id.trace}) : std::nullopt;
    const auto recipe = shared ? services.store.blobs().read(shared->recipe) : std::nullopt;
    return recipe ? schema::decode<schema::Recipe>(*recipe, "recipe").attestation : "";
  }

  TagAction action_;
  std::string tag_;
  bool has_begun_ = false;
  uint64_t sent_ = 0;
  std::vector<cache::EntryId> entries_;
  std::optional<cache::BundleWriter> writer_;
};

}  // namespace

std::shared_ptr<Chore> answer_tag_request(Services& services, uid_t user, TagAction action,
                                          std::string tag) {
  if (action > TagAction::MAX) schema::reject("request about a tag");
  return std::make_shared<TagChore>(services, user, action, std::move(tag));
}

}  // namespace kiln::daemon
