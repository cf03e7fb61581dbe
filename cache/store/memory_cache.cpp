#include "cache/store/memory_cache.hpp"

#include "base/memory.hpp"

namespace kiln::cache {

void read_missing_parts(ActionResult& result, const Entry& entry, const Blobs& blobs,
                        LargeOutput large, uint64_t max_small_bytes) {
  auto& [trace, report, outputs] = result;
  for (auto [part, digest] : {std::pair(&trace, entry.id.trace), {&report, entry.report}}) {
    if (*part) continue;
    if (auto bytes = blobs.read(digest)) *part = std::make_shared<std::string>(*std::move(bytes));
  }
  outputs.resize(entry.outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i]) continue;
    const Digest& digest = entry.outputs[i];
    const bool is_large = large != LargeOutput::sealed && entry.bytes > max_small_bytes &&
                          blobs.size_of(digest) > Blobs::disk_size(max_small_bytes);
    Fd file;
    if (is_large) file = large == LargeOutput::blob ? blobs.open(digest) : blobs.copy(digest);
    if (!file) file = blobs.read_sealed(digest);
    if (file) outputs[i] = std::make_shared<Fd>(std::move(file));
  }
}

ActionResult MemoryCache::find(const Entry& entry) {
  ActionResult result{blobs_.use(entry.id.trace).record, blobs_.use(entry.report).record, {}};
  for (const Digest& digest : entry.outputs) result.outputs.push_back(blobs_.use(digest).file);
  return result;
}

void MemoryCache::keep(const Entry& entry, const ActionResult& result) {
  blobs_.keep(entry.id.trace, {.record = result.trace}, result.trace->capacity());
  blobs_.keep(entry.report, {.record = result.report}, result.report->capacity());
  for (size_t i = 0; i < entry.outputs.size(); ++i) {
    const auto& file = result.outputs[i];
    if (is_sealed(*file))
      blobs_.keep(entry.outputs[i], {.file = file}, Blobs::disk_size(file->size()));
  }
}

}  // namespace kiln::cache
