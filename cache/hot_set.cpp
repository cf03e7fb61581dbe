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
  Parcel parcel{held_.use(entry.id.trace).record, held_.use(entry.report).record, {}};
  for (const Digest& digest : entry.outputs) parcel.outputs.push_back(held_.use(digest).file);
  return parcel;
}

void HotSet::keep(const Entry& entry, const Parcel& parcel) {
  held_.keep(entry.id.trace, {.record = parcel.trace}, parcel.trace->capacity());
  held_.keep(entry.report, {.record = parcel.report}, parcel.report->capacity());
  for (size_t i = 0; i < entry.outputs.size(); ++i) {
    const auto& file = parcel.outputs[i];
    held_.keep(entry.outputs[i], {.file = file}, Blobs::disk_size(file->size()));
  }
}

}  // namespace kiln::cache
