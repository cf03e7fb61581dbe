// The streaming request that stores the entries of a bundle.

#include <set>

#include "base/error.hpp"
#include "base/memory.hpp"
#include "cache/bundle.hpp"
#include "daemon/admin/streaming_request.hpp"
#include "schema/compile_action.hpp"

namespace kiln::daemon {
namespace {

using schema::hash_cast;

/// The disk size of each blob that the build would be stored as, if its trace had no base.
std::map<Digest, uint64_t> blobs_of(const Build& build) {
  std::map<Digest, uint64_t> sizes;
  const auto add = [&](std::string_view bytes) {
    sizes[Digest::of(bytes)] = cache::BlobFile(bytes).footprint().disk_size;
  };
  for (const std::string* record :
       {build.result.trace.get(), build.result.report.get(), &build.description.recipe})
    add(*record);
  for (const auto& output : build.result.outputs) add(Mapping::of_frozen(*output).bytes());
  return sizes;
}

/// Checks the whole bundle before it stores any of it. At the end it looks for each entry again,
/// since pins or other users' builds may have left less room than the caps do.
class ImportBundle final : public StreamingRequest {
 public:
  ImportBundle(DaemonParts& all, const Peer& peer, Fd bundle, std::string_view tag)
      : StreamingRequest(all, peer.user, WorkQueue::building),
        bundle_(std::move(bundle)),
        tag_(tag),
        scope_(all.policy.scope_of(peer)),
        keyring_(all.executors.keyring()),
        caps_(all.policy.caps),
        max_bytes_(std::min(caps_.bytes, caps_.owner_bytes)) {}

 private:
  void work() override {
    if (!reader_) open();
    const auto entry = reader_->next();
    is_done = !entry;
    entry ? void(builds_ = builds_of(*entry)) : count_stored();
    send_progress(done_++, total_);
  }

  void open() {
    if (bundle_.size() > max_bytes_)
      fail("the bundle is larger than the ", format_size(max_bytes_), " that may be stored");
    bytes_ = Mapping::of_frozen(bundle_);
    check_room();
    reader_.emplace(bytes_.bytes(), max_bytes_);
    tag_ = (tag_.empty() ? reader_->tag() : tag_).substr(0, max_tag_bytes);
  }

  void check_room() {
    std::set<Digest> blobs;
    uint64_t store_bytes = 0;  // A blob that several entries need counts once in the store,
    uint64_t owner_bytes = 0;  // but once for each entry against its owner's cap.
    for (cache::BundleReader trial(bytes_.bytes(), max_bytes_); const auto entry = trial.next();
         ++total_) {
      const std::vector<Build> builds = builds_of(*entry);
      const auto& recipe =
          schema::view<schema::Recipe>(builds.front().description.recipe, "bundle");
      own_[builds.front().id()] = recipe.action()->generation() < schema::generation;
      if (builds.size() > 1) shared_.insert(builds.back().id());
      for (const Build& build : builds) {
        for (const auto& [digest, size] : blobs_of(build)) {
          store_bytes += blobs.insert(digest).second ? size : 0;
          owner_bytes += size;
        }
      }
    }
    const uint64_t count = own_.size() + shared_.size();
    if (const uint64_t most = std::min(caps_.entries, caps_.owner_entries); count > most)
      fail("it has ", count, " entries, and only ", most, " may be stored");
    for (const auto& [bytes, most] :
         {std::pair(store_bytes, caps_.bytes), {owner_bytes, caps_.owner_bytes}}) {
      if (bytes > most)
        fail("its entries take ", format_size(bytes), ", and only ", format_size(most),
             " may be stored");
    }
  }

  void count_stored() {
    for (const auto& [id, is_outdated] : own_) {
      const bool is_stored = parts.store.get(id).has_value();
      ++counters[is_stored ? "entries" : "unstored"];
      if (is_stored && is_outdated) ++counters["outdated"];
    }
    for (const cache::EntryId& id : shared_) {
      if (parts.store.get(id)) ++counters["shared"];
    }
  }

  /// A build for the importer's scope; and if a trusted worker signed the entry, a shared one too.
  std::vector<Build> builds_of(const cache::BundleEntry& entry) const {
    schema::OutcomeT outcome;
    outcome.trace = *entry.result.trace;
    outcome.report = *entry.result.report;
    outcome.milliseconds = entry.milliseconds;
    std::vector<Fd> outputs;
    for (const auto& output : entry.result.outputs) outputs.push_back(output->duplicate());
    Build own = Build::check(std::move(outcome), std::move(outputs));
    if (own.failed) schema::reject("bundle: it has a failure");
    own.user = user;
    own.is_imported = own.is_foreign = true;
    auto recipe = schema::decode<schema::Recipe>(entry.recipe, "bundle");
    schema::add_action(recipe);
    const uint32_t generation = recipe.action->generation;
    own.description = Description::of(std::move(recipe));
    own.key = own.description.key_in(scope_);
    own.origin = signed_key(entry);
    if (!own.origin) return {own};

    // The worker did not sign the recipe, so other users get none of it.
    schema::RecipeT signed_part;
    signed_part.action = std::make_unique<schema::ActionT>();
    signed_part.action->generation = generation;
    signed_part.attestation = entry.attestation;
    Build shared = own;
    shared.key = *std::exchange(shared.origin, std::nullopt);
    shared.description = Description::of(std::move(signed_part));
    return {own, shared};
  }

  [[nodiscard]] std::optional<Digest> signed_key(const cache::BundleEntry& entry) const try {
    const schema::ManifestT manifest = cache::verify(entry.attestation, keyring_);
    std::vector<Mapping> outputs;
    std::vector<std::string_view> blobs{*entry.result.trace, *entry.result.report};
    for (const auto& output : entry.result.outputs)
      blobs.push_back(outputs.emplace_back(Mapping::of_frozen(*output)).bytes());
    return cache::lists_parts(manifest, blobs) ? std::optional(hash_cast<Digest>(manifest.key))
                                               : std::nullopt;
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }

  void finish_step(const std::function<void()>& then) override {
    if (builds_.empty()) return then();
    const auto build = std::make_shared<Build>(std::move(builds_.back()));
    builds_.pop_back();
    if (builds_.empty())
      parts.stats.tag(user, tag_, build->id(), build->description, Served::imported, 0, "");
    parts.async_store.publish(build, [this, then] { finish_step(then); });
  }

  Fd bundle_;
  std::string tag_;
  cache::Scope scope_;
  cache::Keyring keyring_;
  cache::Caps caps_;
  uint64_t max_bytes_;
  uint64_t done_ = 0;
  uint64_t total_ = 0;
  Mapping bytes_;
  std::optional<cache::BundleReader> reader_;
  std::vector<Build> builds_;
  std::map<cache::EntryId, bool> own_;  ///< Each with whether it is outdated.
  std::set<cache::EntryId> shared_;
};

}  // namespace

StreamingPtr import_bundle(DaemonParts& parts, const Peer& peer, Fd bundle, std::string_view tag) {
  if (!is_sealed(bundle)) schema::reject("import: its bundle is not a sealed memfd");
  return std::make_shared<ImportBundle>(parts, peer, std::move(bundle), tag);
}

}  // namespace kiln::daemon
