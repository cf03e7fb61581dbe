#include "cache/hot_set.hpp"

#include <algorithm>

namespace kiln::cache {

bool Parcel::is_complete() const {
  return trace && report && std::ranges::find(outputs, nullptr) == outputs.end();
}

void Parcel::complete(const Entry& entry, const Blobs& blobs) {
  for (auto [part, digest] :
       {std::pair(&trace, entry.id.trace), std::pair(&report, entry.report)}) {
    if (*part) continue;
    if (auto bytes = blobs.read(digest)) *part = std::make_shared<std::string>(*std::move(bytes));
  }
  outputs.resize(entry.outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i]) continue;
    if (Fd file = blobs.read_sealed(entry.outputs[i])) {
      outputs[i] = std::make_shared<Fd>(std::move(file));
    }
  }
}

Parcel HotSet::find(const Entry& entry) {
  Parcel parcel;
  if (const Held* held = use(entry.id.trace)) parcel.trace = held->record;
  if (const Held* held = use(entry.report)) parcel.report = held->record;
  for (const Digest& digest : entry.outputs) {
    const Held* held = use(digest);
    parcel.outputs.push_back(held != nullptr ? held->file : nullptr);
  }
  return parcel;
}

void HotSet::keep(const Entry& entry, const Parcel& parcel) {
  keep({.digest = entry.id.trace, .record = parcel.trace, .bytes = parcel.trace->capacity()});
  keep({.digest = entry.report, .record = parcel.report, .bytes = parcel.report->capacity()});
  for (size_t i = 0; i < entry.outputs.size(); ++i) {
    const auto& file = parcel.outputs[i];
    keep({.digest = entry.outputs[i], .file = file, .bytes = Blobs::disk_size(file->size())});
  }
}

HotSet::Held* HotSet::use(const Digest& digest) {
  const auto found = by_digest_.find(digest);
  if (found == by_digest_.end()) return nullptr;
  recent_first_.splice(recent_first_.begin(), recent_first_, found->second);
  return &*found->second;
}

void HotSet::keep(Held held) {
  if (held.bytes > max_bytes_) return;
  if (const auto old = by_digest_.find(held.digest); old != by_digest_.end()) drop(old->second);
  bytes_ += held.bytes;
  recent_first_.push_front(std::move(held));
  by_digest_[recent_first_.front().digest] = recent_first_.begin();
  while (bytes_ > max_bytes_ || by_digest_.size() > max_blobs) drop(std::prev(recent_first_.end()));
}

void HotSet::drop(std::list<Held>::iterator held) {
  bytes_ -= held->bytes;
  by_digest_.erase(held->digest);
  recent_first_.erase(held);
}

}  // namespace kiln::cache
