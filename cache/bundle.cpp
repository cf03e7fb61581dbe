#include "cache/bundle.hpp"

#include <endian.h>
#include <zstd.h>

#include <charconv>

#include "base/error.hpp"
#include "base/memory.hpp"
#include "base/units.hpp"
#include "schema/bundle_generated.h"
#include "schema/codec.hpp"
#include "schema/outputs.hpp"

namespace kiln::cache {
namespace {

constexpr std::string_view magic = "kiln bundle ";
constexpr unsigned bundle_format = 1;
constexpr size_t max_record_bytes = size_t{128} << 20;
constexpr size_t piece_bytes = size_t{1} << 20;

}  // namespace

BundleWriter::BundleWriter(const std::string& tag)
    : compressor_(ZSTD_createCCtx(), ZSTD_freeCCtx), output_(concat(magic, bundle_format, '\n')) {
  checksum_.add(output_);
  put_record(schema::encode(schema::BundleHeadT{{}, tag}));
}

void BundleWriter::add(const BundleEntry& entry) {
  const auto& [trace, report, outputs] = entry.result;
  schema::BundleEntryT record{{}, entry.recipe, *trace, *report, entry.attestation};
  record.milliseconds = entry.milliseconds;
  for (const auto& output : outputs) record.sizes.push_back(output->size());
  put_record(schema::encode(record));
  for (const auto& output : outputs) put(Mapping::of_frozen(*output).bytes());
}

void BundleWriter::finish() {
  put("", true);
  output_ += bytes_of(checksum_.finish());
}

void BundleWriter::put_record(std::string_view record) {
  put(bytes_of(htole32(record.size())));
  put(record);
}

void BundleWriter::put(std::string_view bytes, bool last) {
  std::array<char, 64 << 10> piece;
  ZSTD_inBuffer from{bytes.data(), bytes.size(), 0};
  for (size_t pending = 1; last ? pending != 0 : from.pos < from.size;) {
    ZSTD_outBuffer to{piece.data(), piece.size(), 0};
    pending =
        ZSTD_compressStream2(compressor_.get(), &to, &from, last ? ZSTD_e_end : ZSTD_e_continue);
    if (ZSTD_isError(pending) != 0) fail("cannot compress a bundle: ", ZSTD_getErrorName(pending));
    output_.append(piece.data(), to.pos);
    checksum_.add({piece.data(), to.pos});
  }
}

BundleReader::BundleReader(std::string_view bytes, uint64_t max_bytes)
    : decompressor_(ZSTD_createDCtx(), ZSTD_freeDCtx), max_bytes_(max_bytes) {
  unsigned format = 0;
  if (bytes.starts_with(magic)) std::from_chars(bytes.begin() + magic.size(), bytes.end(), format);
  if (format == 0) fail("it is not a Kiln bundle");
  if (format > bundle_format) {
    fail("it has format ", format, ", from a newer version of Kiln. This one reads format ",
         bundle_format);
  }
  const size_t start = concat(magic, format, '\n').size();
  const size_t end = bytes.size() - sizeof(Digest);
  if (bytes.size() < start + sizeof(Digest) ||
      bytes_of(Digest::of(bytes.substr(0, end))) != bytes.substr(end)) {
    fail("it is damaged or cut short: its checksum does not match");
  }
  rest_ = bytes.substr(start, end - start);
  tag_ = schema::decode<schema::BundleHead>(get_record().value_or(""), "bundle").tag;
}

std::optional<BundleEntry> BundleReader::next() {
  unpacked_in_entry_ = 0;
  const auto bytes = get_record();
  if (!bytes) return std::nullopt;
  auto record = schema::decode<schema::BundleEntry>(*bytes, "bundle");
  if (record.sizes.size() > schema::max_output_files) schema::reject("bundle");
  ActionResult result;
  result.trace = std::make_shared<std::string>(std::move(record.trace));
  result.report = std::make_shared<std::string>(std::move(record.report));
  for (uint64_t left : record.sizes) {
    Fd output = make_memory_file("kiln");
    for (size_t size = 0; (size = std::min<uint64_t>(left, piece_bytes)) != 0; left -= size)
      write_all(output.get(), get_exactly(size));
    seal(output);
    result.outputs.push_back(std::make_shared<Fd>(std::move(output)));
  }
  return BundleEntry{std::move(record.recipe), std::move(result), std::move(record.attestation),
                     record.milliseconds};
}

std::optional<std::string> BundleReader::get_record() {
  uint32_t size = 0;
  const size_t count = get(sizeof size).copy(reinterpret_cast<char*>(&size), sizeof size);
  if (count == 0 && rest_.empty()) return std::nullopt;
  if (count != sizeof size || le32toh(size) > max_record_bytes) schema::reject("bundle");
  return get_exactly(le32toh(size));
}

std::string BundleReader::get_exactly(size_t size) {
  std::string bytes = get(size);
  if (bytes.size() != size) schema::reject("bundle");
  return bytes;
}

std::string BundleReader::get(size_t size) {
  constexpr uint64_t max_compression = 32;  // The store, too, holds more than its size.
  if ((unpacked_in_entry_ += size) > max_bytes_ ||
      (unpacked_ += size) / max_compression > max_bytes_)
    fail("it unpacks to more than the ", format_size(max_bytes_), " that may be stored");
  std::string bytes(size, '\0');
  ZSTD_outBuffer to{bytes.data(), size, 0};
  while (to.pos < size && !has_ended_) {
    ZSTD_inBuffer from{rest_.data(), rest_.size(), 0};
    const size_t before = to.pos;
    const size_t pending = ZSTD_decompressStream(decompressor_.get(), &to, &from);
    has_ended_ = pending == 0;
    if (ZSTD_isError(pending) != 0 || (!has_ended_ && from.pos == 0 && to.pos == before))
      schema::reject("bundle");
    rest_.remove_prefix(from.pos);
  }
  bytes.resize(to.pos);
  return bytes;
}

}  // namespace kiln::cache
