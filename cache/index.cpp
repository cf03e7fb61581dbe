#include "cache/index.hpp"

#include <endian.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <map>

#include "base/memory.hpp"
#include "base/text.hpp"

namespace kiln::cache {
namespace {

using lmdb::Access;
using lmdb::Transaction;

constexpr std::string_view totals_key = "totals";

std::string pack(std::initializer_list<uint64_t> numbers) {
  std::string bytes;
  for (uint64_t number : numbers) bytes += bytes_of(htobe64(number));
  return bytes;
}

/// Zeros for a row that is missing.
template <size_t Count>
std::array<uint64_t, Count> unpack(std::optional<std::string_view> row) {
  std::array<uint64_t, Count> numbers{};
  if (row && row->size() == sizeof numbers)
    row->copy(reinterpret_cast<char*>(&numbers), sizeof numbers);
  for (uint64_t& number : numbers) number = be64toh(number);
  return numbers;
}

std::string order_key(const Entry& entry) {
  return pack({entry.pinned ? UINT64_MAX : entry.worth, entry.used}).append(bytes_of(entry.id));
}

std::string holding_key(const Entry& entry) { return pack({entry.owner}) + order_key(entry); }

void tally(Usage& used, const Entry& entry, int sign) {
  auto add = [&](uint64_t& total, uint64_t amount) {
    total = sign > 0 ? total + amount : total - std::min(total, amount);
  };
  add(used.entries, 1);
  add(used.bytes, entry.bytes);
  add(used.pinned_entries, entry.pinned ? 1 : 0);
  add(used.pinned_bytes, entry.pinned ? entry.bytes : 0);
}

std::string row_of(const Usage& used) {
  return pack({used.entries, used.bytes, used.pinned_entries, used.pinned_bytes});
}

EntryId id_ending(std::string_view key) {
  EntryId id;
  key.copy(reinterpret_cast<char*>(&id), sizeof id, key.size() - std::min(key.size(), sizeof id));
  return id;
}

/// A row that does not hold its own key has been damaged, and must not be served.
std::optional<Entry> decode_row(std::string_view key, std::string_view value) {
  auto entry = Entry::decode(value);
  return entry && bytes_of(entry->id) == key ? entry : std::nullopt;
}

/// Address space only. An entry takes about 1 KiB of it.
size_t capacity_for(uint64_t max_entries) {
  return std::clamp<uint64_t>(max_entries * 4096, uint64_t{256} << 20, uint64_t{256} << 30);
}

}  // namespace

Index::Index(const std::string& path, uint64_t max_entries, bool synced)
    : database_(path, capacity_for(max_entries), synced) {
  Transaction transaction(database_, Access::write);
  entries_ = transaction.open("entries");
  order_ = transaction.open("order");
  holdings_ = transaction.open("holdings");
  owners_ = transaction.open("owners");
  blobs_ = transaction.open("blobs");
  meta_ = transaction.open("meta");
  transaction.commit();
}

std::vector<Entry> Index::find(const Digest& key) const {
  return find(Transaction(database_, Access::read), key);
}

std::vector<Entry> Index::find(const Transaction& transaction, const Digest& key) const {
  std::vector<Entry> found;
  transaction.scan(entries_, bytes_of(key), [&](std::string_view id, std::string_view value) {
    if (auto entry = decode_row(id, value)) found.push_back(*std::move(entry));
    return true;
  });
  std::ranges::sort(found, std::greater(), &Entry::used);
  return found;
}

bool Index::has_blob(const Digest& digest) const {
  return Transaction(database_, Access::read).get(blobs_, bytes_of(digest)).has_value();
}

Totals Index::totals() const { return totals(Transaction(database_, Access::read)); }

Totals Index::totals(const Transaction& transaction) const {
  const auto [entries, bytes, clock] = unpack<3>(transaction.get(meta_, totals_key));
  return {entries, bytes, clock};
}

Usage Index::usage(uid_t owner) const { return usage(Transaction(database_, Access::read), owner); }

Usage Index::usage(const Transaction& transaction, uid_t owner) const {
  return std::bit_cast<Usage>(unpack<4>(transaction.get(owners_, pack({owner}))));
}

std::vector<Use> Index::last_uses(std::optional<uid_t> owner) const {
  const std::string prefix = owner ? pack({*owner}) : "";
  std::vector<Use> uses;
  Transaction(database_, Access::read)
      .scan(owner ? holdings_ : order_, prefix, [&](std::string_view key, std::string_view) {
        uses.push_back({id_ending(key), unpack<2>(key.substr(prefix.size(), 16))[1]});
        return true;
      });
  return uses;
}

void Index::release_memory() const {
  const Transaction transaction(database_, Access::read);
  const auto row = transaction.get(meta_, totals_key);  // LMDB does not say where its map is.
  if (auto map = row ? mapped_file_at(row->data()) : std::nullopt) {
    madvise(map->range.data(), map->range.size(), MADV_DONTNEED);
  }
}

Index::Change::Change(Index& index)
    : index_(index),
      transaction_(index.database_, Access::write),
      totals_(index.totals(transaction_)) {}

std::vector<Entry> Index::Change::find(const Digest& key) const {
  return index_.find(transaction_, key);
}

std::optional<Entry> Index::Change::get(const EntryId& id) const {
  const auto row = transaction_.get(index_.entries_, bytes_of(id));
  return row ? decode_row(bytes_of(id), *row) : std::nullopt;
}

std::vector<uid_t> Index::Change::owners() const {
  std::vector<uid_t> owners;
  transaction_.scan(index_.owners_, "", [&](std::string_view owner, std::string_view) {
    owners.push_back(unpack<1>(owner)[0]);
    return true;
  });
  return owners;
}

std::vector<EntryId> Index::Change::pinned_by(uid_t owner) const {
  std::vector<EntryId> pinned;
  transaction_.scan(index_.holdings_, pack({owner, UINT64_MAX}),
                    [&](std::string_view key, std::string_view) {
                      pinned.push_back(id_ending(key));
                      return true;
                    });
  return pinned;
}

std::optional<Entry> Index::Change::least_worthy(const EntryId& spared,
                                                 std::optional<uid_t> owner) {
  const lmdb::Table table = owner ? index_.holdings_ : index_.order_;
  const std::string prefix = owner ? pack({*owner}) : "";
  for (;;) {
    std::string first;
    transaction_.scan(table, prefix, [&](std::string_view key, std::string_view) {
      if (!key.ends_with(bytes_of(spared))) first = key;
      return first.empty();
    });
    if (first.size() < sizeof(EntryId)) return std::nullopt;
    if (auto entry = get(id_ending(first));
        entry && (owner ? holding_key : order_key)(*entry) == first) {
      return entry->pinned ? std::nullopt : entry;
    }
    transaction_.erase(table, first);  // Left by a damaged entry.
  }
}

void Index::Change::add(const Entry& entry, const std::unordered_map<Digest, uint64_t>& sizes) {
  put_rows(entry);
  ++totals_.entries;
  ++totals_.clock;
  for (const Digest& digest : entry.blobs()) {
    const uint64_t references = unpack<2>(transaction_.get(index_.blobs_, bytes_of(digest)))[0];
    if (references == 0) totals_.bytes += sizes.at(digest);
    transaction_.put(index_.blobs_, bytes_of(digest), pack({references + 1, sizes.at(digest)}));
    std::erase(freed_, digest);
  }
}

void Index::Change::remove(const Entry& entry) {
  erase_rows(entry);
  totals_.entries -= std::min<uint64_t>(totals_.entries, 1);
  for (const Digest& digest : entry.blobs()) {
    const auto [references, bytes] = unpack<2>(transaction_.get(index_.blobs_, bytes_of(digest)));
    if (references > 1) {
      transaction_.put(index_.blobs_, bytes_of(digest), pack({references - 1, bytes}));
    } else {
      transaction_.erase(index_.blobs_, bytes_of(digest));
      totals_.bytes -= std::min(totals_.bytes, bytes);
      freed_.push_back(digest);
    }
  }
}

void Index::Change::replace(const Entry& before, const Entry& after) {
  erase_rows(before);
  put_rows(after);
}

size_t Index::Change::reconcile(const std::function<uint64_t(const Digest&)>& size_of) {
  std::vector<EntryId> ids;
  size_t wrong = erase_unless(index_.entries_, [&](std::string_view key, std::string_view value) {
    const auto entry = decode_row(key, value);
    if (entry) ids.push_back(entry->id);
    return entry.has_value();
  });
  std::unordered_map<Digest, uint64_t> references;
  std::map<uint64_t, Usage> owners;
  for (const EntryId& id : ids) {
    const Entry entry = get(id).value_or(Entry{});
    for (const Digest& digest : entry.blobs()) ++references[digest];
    tally(owners[entry.owner], entry, +1);
    wrong +=
        mend(index_.order_, order_key(entry), "") + mend(index_.holdings_, holding_key(entry), "");
  }
  const auto is_made_by = [this](auto* key_of) {
    return [this, key_of](std::string_view key, std::string_view) {
      const auto entry = get(id_ending(key));
      return entry && key_of(*entry) == key;
    };
  };
  wrong += erase_unless(index_.order_, is_made_by(&order_key));
  wrong += erase_unless(index_.holdings_, is_made_by(&holding_key));
  wrong += erase_unless(index_.owners_, [&](std::string_view key, std::string_view) {
    return owners.contains(unpack<1>(key)[0]);
  });
  for (const auto& [owner, used] : owners)
    wrong += mend(index_.owners_, pack({owner}), row_of(used));
  wrong += erase_unless(index_.blobs_, [&](std::string_view key, std::string_view) {
    return key.size() == sizeof(Digest) && references.contains(id_ending(key).key);
  });

  Totals actual{ids.size(), 0, totals_.clock};
  for (const auto& [digest, count] : references) {
    const auto row = transaction_.get(index_.blobs_, bytes_of(digest));
    const uint64_t bytes = row ? unpack<2>(row)[1] : size_of(digest);
    wrong += mend(index_.blobs_, bytes_of(digest), pack({count, bytes}));
    actual.bytes += bytes;
  }
  if (actual.entries != totals_.entries || actual.bytes != totals_.bytes) ++wrong;
  totals_ = actual;
  return wrong;
}

size_t Index::Change::erase_unless(
    lmdb::Table table, const std::function<bool(std::string_view, std::string_view)>& is_right) {
  std::vector<std::string> wrong;
  transaction_.scan(table, "", [&](std::string_view key, std::string_view value) {
    if (!is_right(key, value)) wrong.emplace_back(key);
    return true;
  });
  for (const std::string& key : wrong) transaction_.erase(table, key);
  return wrong.size();
}

size_t Index::Change::mend(lmdb::Table table, std::string_view key, std::string_view value) {
  if (transaction_.get(table, key) == value) return 0;
  transaction_.put(table, key, value);
  return 1;
}

void Index::Change::put_rows(const Entry& entry) {
  transaction_.put(index_.entries_, bytes_of(entry.id), entry.encode());
  transaction_.put(index_.order_, order_key(entry), "");
  transaction_.put(index_.holdings_, holding_key(entry), "");
  count(entry, +1);
}

void Index::Change::erase_rows(const Entry& entry) {
  transaction_.erase(index_.entries_, bytes_of(entry.id));
  transaction_.erase(index_.order_, order_key(entry));
  transaction_.erase(index_.holdings_, holding_key(entry));
  count(entry, -1);
}

void Index::Change::count(const Entry& entry, int sign) {
  Usage used = usage(entry.owner);
  tally(used, entry, sign);
  if (used.entries == 0) return transaction_.erase(index_.owners_, pack({entry.owner}));
  transaction_.put(index_.owners_, pack({entry.owner}), row_of(used));
}

std::vector<Digest> Index::Change::take_freed() { return std::exchange(freed_, {}); }

void Index::Change::commit() {
  transaction_.put(index_.meta_, totals_key, pack({totals_.entries, totals_.bytes, totals_.clock}));
  transaction_.commit();
}

}  // namespace kiln::cache
