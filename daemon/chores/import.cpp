// Stores the entries of a bundle.

#include "base/error.hpp"
#include "base/memory.hpp"
#include "cache/bundle.hpp"
#include "daemon/chores/chore.hpp"

namespace kiln::daemon {
namespace {

using schema::hash_cast;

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
      for (cache::BundleReader trial(bytes_.bytes(), max_bytes_); const auto entry = trial.next();
           ++total_)
        count += builds_of(*entry).size();
      if (count > max_entries_)
        fail("it has ", count, " entries, and only ", max_entries_, " may be stored");
      reader_.emplace(bytes_.bytes(), max_bytes_);
    }
    const auto entry = reader_->next();
    is_done = !entry;
    if (entry) builds_ = builds_of(*entry);
    send_headway(done_++, total_);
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
  uint64_t done_ = 0;
  uint64_t total_ = 0;
  Mapping bytes_;
  std::optional<cache::BundleReader> reader_;
  std::vector<Build> builds_;
};

}  // namespace

std::shared_ptr<Chore> import_bundle(Services& services, const Peer& peer, Fd bundle) {
  if (!is_sealed(bundle)) schema::reject("import: its bundle is not a sealed memfd");
  return std::make_shared<ImportChore>(services, peer, std::move(bundle));
}

}  // namespace kiln::daemon
