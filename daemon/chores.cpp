#include "daemon/chores.hpp"

#include <set>

#include "base/error.hpp"
#include "base/memory.hpp"
#include "cache/bundle.hpp"

namespace kiln::daemon {
namespace {

using schema::encode_message;
using schema::hash_cast;
using schema::TagAction;

std::string piece_of(std::string_view bytes) {
  schema::PieceT piece;
  piece.bytes = bytes;
  return encode_message(piece);
}

class TagChore final : public Chore {
 public:
  TagChore(Services& all, uid_t asker, TagAction action, std::string tag)
      : Chore(all, asker, Lane::writing), action_(action), tag_(std::move(tag)) {
    services.accounts.flush(true);
  }

 private:
  void work() override {
    if (!std::exchange(has_begun_, true)) return begin();
    if (!entries_.empty()) {
      send_entry(entries_.back());
      entries_.pop_back();
    } else {
      is_done = true;
      if (writer_) writer_->finish();
    }
    const std::string made = writer_ ? writer_->take() : "";
    constexpr size_t piece_bytes = size_t{1} << 20;
    for (size_t at = 0; at < made.size(); at += piece_bytes)
      messages.push_back(piece_of(std::string_view(made).substr(at, piece_bytes)));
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
    if (is_whole && !writer_) messages.push_back(piece_of(*recipe));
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
  std::vector<cache::EntryId> entries_;
  std::optional<cache::BundleWriter> writer_;
};

/// It reads the whole bundle once before it stores any of it.
class ImportChore final : public Chore {
 public:
  ImportChore(Services& all, const Peer& peer, Fd bundle)
      : Chore(all, peer.user, Lane::building),
        bundle_(std::move(bundle)),
        scope_(all.policy.scope_of(peer)),
        keyring_(all.workshop.keyring()),
        max_bytes_(std::min(all.policy.caps.bytes, all.policy.caps.owner_bytes)),
        max_entries_(std::min(all.policy.caps.entries, all.policy.caps.owner_entries)) {}

 private:
  void work() override {
    if (!reader_) {
      if (bundle_.size() > max_bytes_)
        fail("it is larger than the ", format_size(max_bytes_), " that may be stored");
      bytes_ = Mapping::of_sealed(bundle_);
      uint64_t count = 0;
      for (cache::BundleReader trial(bytes_.bytes(), max_bytes_); const auto entry = trial.next();)
        count += builds_of(*entry).size();
      if (count > max_entries_)
        fail("it has ", count, " entries, and only ", max_entries_, " may be stored");
      reader_.emplace(bytes_.bytes(), max_bytes_);
    }
    const auto entry = reader_->next();
    is_done = !entry;
    if (entry) builds_ = builds_of(*entry);
  }

  /// One for the importer's scope; and if a listed worker vouches for it, one for everyone's.
  std::vector<Build> builds_of(const cache::Traveller& entry) const {
    schema::OutcomeT outcome;
    outcome.trace = *entry.parcel.trace;
    outcome.report = *entry.parcel.report;
    outcome.milliseconds = entry.milliseconds;
    std::vector<Fd> outputs;
    for (const auto& output : entry.parcel.outputs) outputs.push_back(output->duplicate());
    Build own = Build::check(std::move(outcome), std::move(outputs));
    if (own.failed) schema::reject("bundle: it has a failure");
    own.user = user;
    own.subject = Subject::of(schema::decode<schema::Recipe>(entry.recipe, "bundle"));
    own.key =
        cache::key_of(*schema::view<schema::Recipe>(entry.recipe, "bundle").request(), scope_);
    own.origin = vouched_key(entry);
    if (!own.origin) return {own};

    schema::RecipeT recipe;  // The bundle's own is not signed.
    recipe.request = std::make_unique<schema::RequestT>();
    recipe.attestation = entry.attestation;
    Build shared = own;
    shared.key = *std::exchange(shared.origin, std::nullopt);
    shared.subject = Subject::of(recipe);
    return {own, shared};
  }

  [[nodiscard]] std::optional<Digest> vouched_key(const cache::Traveller& entry) const try {
    const schema::ClaimT claim = cache::verify(entry.attestation, keyring_);
    std::vector<Mapping> outputs;
    std::vector<std::string_view> parts{*entry.parcel.trace, *entry.parcel.report};
    for (const auto& output : entry.parcel.outputs)
      parts.push_back(outputs.emplace_back(Mapping::of_sealed(*output)).bytes());
    return cache::is_claimed(claim, parts) ? std::optional(hash_cast<Digest>(claim.key))
                                           : std::nullopt;
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }

  void settle(const std::function<void()>& then) override {
    if (builds_.empty()) return then();
    const auto build = std::make_shared<Build>(std::move(builds_.back()));
    builds_.pop_back();
    const bool is_own = builds_.empty();
    services.keeper.publish(build, [this, build, is_own, then](bool stored) {
      if (stored || is_own) ++counters[!stored ? "unstored" : is_own ? "entries" : "shared"];
      if (stored && is_own) {
        services.accounts.tag(user, reader_->tag().substr(0, max_tag_bytes),
                              {build->key, Digest::of(*build->parcel.trace)}, build->subject,
                              Served::imported, 0, "");
      }
      settle(then);
    });
  }

  Fd bundle_;
  cache::Scope scope_;
  cache::Keyring keyring_;
  uint64_t max_bytes_;
  uint64_t max_entries_;
  Mapping bytes_;
  std::optional<cache::BundleReader> reader_;
  std::vector<Build> builds_;
};

}  // namespace

std::shared_ptr<Chore> Chore::for_tag(Services& services, uid_t user, TagAction action,
                                      std::string tag) {
  if (action > TagAction::MAX) schema::reject("request about a tag");
  return std::make_shared<TagChore>(services, user, action, std::move(tag));
}

std::shared_ptr<Chore> Chore::for_import(Services& services, const Peer& peer, Fd bundle) {
  if (!is_sealed(bundle)) schema::reject("import: its bundle is not a sealed memfd");
  return std::make_shared<ImportChore>(services, peer, std::move(bundle));
}

Chore::Chore(Services& all, uid_t asker, Lane first_lane)
    : services(all), user(asker), lane(first_lane) {
  constexpr long max_chores = 8;
  std::shared_ptr<void>& share = services.chore_shares[user];
  if (!share) share = std::make_shared<int>();
  if (share.use_count() > max_chores)
    fail("too many reports, exports and imports at once: the limit is ", max_chores);
  share_ = share;
}

void Chore::step(std::function<void(std::vector<std::string>, bool)> then) {
  const auto self = shared_from_this();
  auto finish = [this, self, then = std::move(then)] {
    if (is_done) {
      schema::DoneT done;
      done.counters = list_of(counters);
      done.error = error_;
      messages.push_back(encode_message(done));
    }
    then(std::exchange(messages, {}), is_done);
  };
  auto try_work = [this] {
    try {
      work();
    } catch (const std::exception& error) {
      error_ = error.what();
      is_done = true;
    }
  };
  services.workers.run(lane, try_work, [this, finish] { settle(finish); });
}

}  // namespace kiln::daemon
