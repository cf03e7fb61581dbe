#include "toolchain/watch/status_table.hpp"

#include <algorithm>
#include <ranges>

#include "base/files.hpp"
#include "schema/codec.hpp"

namespace kiln::toolchain {
namespace {

schema::FileStatus pack_status(const Status& status) {
  const Stamp& stamp = status.stamp;
  return {stamp.mount,   stamp.device, stamp.inode, stamp.size,     stamp.modified,
          stamp.changed, status.error, status.kind, status.is_link, status.has_unique_mount};
}

Status unpack_status(const schema::FileStatus& it) {
  return {it.error(),
          it.kind(),
          it.is_link(),
          {it.mount(), it.device(), it.inode(), it.size(), it.modified(), it.changed()},
          it.has_unique_mount()};
}

}  // namespace

PathStatus PathStatus::of(const std::string& path) {
  const Status itself = status_of(path, Links::stop);
  if (!itself.is_link) return {itself, itself, ""};
  return {itself, status_of(path, Links::follow), link_target(path).value_or("")};
}

Fd StatusTable::encode(const std::map<std::string_view, const PathStatus*>& statuses) {
  flatbuffers::FlatBufferBuilder builder;
  std::vector<flatbuffers::Offset<schema::WatchedPath>> rows;
  for (const auto& [path, status] : statuses) {
    const schema::FileStatus followed = pack_status(status->followed);
    const schema::FileStatus itself = pack_status(status->itself);
    const auto name = builder.CreateString(path);
    rows.push_back(status->itself.is_link ? CreateWatchedPath(builder, name, &followed, &itself,
                                                              builder.CreateString(status->link))
                                          : CreateWatchedPath(builder, name, &followed));
  }
  const schema::FileStatus root = pack_status(status_of("/"));
  builder.Finish(CreateStatusTableDirect(builder, current_view(), &root, &rows));
  return make_sealed_file(schema::finished_bytes(builder));
}

StatusTable::StatusTable(const Fd& file, uint64_t view) : mapping_(Mapping::of_frozen(file)) {
  const auto& table = schema::view<schema::StatusTable>(mapping_.bytes(), "table of statuses");
  const Status root = status_of("/");
  if (table.view() == view && root.stamp.mount == table.root()->mount() &&
      root.is_same_file(unpack_status(*table.root())))
    table_ = &table;
}

std::optional<PathStatus> StatusTable::find(std::string_view path) {
  const schema::WatchedPath* row = find_row(path);
  if (row == nullptr) {
    if (room_ > 0 && path.starts_with('/')) room_ -= std::ssize(unwatched_.emplace_back(path));
    return std::nullopt;
  }
  return PathStatus{unpack_status(row->itself() != nullptr ? *row->itself() : *row->followed()),
                    unpack_status(*row->followed()), std::string(schema::text(row->link()))};
}

const schema::WatchedPath* StatusTable::find_row(std::string_view path) {
  if (table_ == nullptr) return nullptr;
  const auto& rows = *table_->paths();
  auto path_at = [&](uint32_t index) { return rows.Get(index)->path()->string_view(); };
  auto is_next = [&] { return next_ < rows.size() && path_at(next_) == path; };
  if (!is_next()) {
    const auto indexes = std::views::iota(0U, rows.size());
    next_ = std::ranges::lower_bound(indexes, path, {}, path_at) - indexes.begin();
    if (!is_next()) return nullptr;
  }
  return rows.Get(next_++);
}

}  // namespace kiln::toolchain
