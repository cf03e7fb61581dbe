// Converts between bytes and the generated types. Bytes from outside are always verified first.
#pragma once

#include <bit>
#include <string>
#include <string_view>

#include <flatbuffers/flatbuffers.h>

#include "schema/protocol_generated.h"
#include "schema/version.hpp"

namespace kiln::schema {

[[noreturn]] void reject(std::string_view what);
std::string finished_bytes(const flatbuffers::FlatBufferBuilder& builder);

/// The most strings and tables that one buffer may hold.
inline constexpr size_t max_parts = 1'000'000;

/// Throws if a verified buffer unpacks to more than its own size or to too many parts: many offsets
/// may lead to one string, so a small buffer could stand for terabytes. Also throws if a vector's
/// elements are misaligned, which the verifier overlooks.
void check_unpacked_size(std::string_view bytes, const flatbuffers::TypeTable& type,
                         std::string_view what);

struct StatusTable;
struct Trace;

/// A view into `bytes`. Throws, saying that `what` is malformed, unless they are a whole Table.
template <class Table>
const Table& view(std::string_view bytes, std::string_view what) {
  const auto* data = reinterpret_cast<const uint8_t*>(bytes.data());
  flatbuffers::Verifier verifier(data, bytes.size());
  if (bytes.size() < 8 || !verifier.VerifyBuffer<Table>(nullptr)) reject(what);
  // These two skip this check: every hit reads them, and neither is ever unpacked.
  if constexpr (!std::is_same_v<Table, Trace> && !std::is_same_v<Table, StatusTable>)
    check_unpacked_size(bytes, *Table::MiniReflectTypeTable(), what);
  return *flatbuffers::GetRoot<Table>(data);
}

template <class Table>
typename Table::NativeTableType unpack(const Table& table) {
  typename Table::NativeTableType object;
  table.UnPackTo(&object);
  return object;
}

template <class Table>
typename Table::NativeTableType decode(std::string_view bytes, std::string_view what) {
  return unpack(view<Table>(bytes, what));
}

template <class Object>
std::string encode(const Object& object) {
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(Object::TableType::Pack(builder, &object));
  return finished_bytes(builder);
}

/// Finishes `builder` as a Message with this body.
template <class Table>
std::string encode_message(flatbuffers::FlatBufferBuilder& builder,
                           flatbuffers::Offset<Table> body) {
  builder.Finish(CreateMessage(builder, BodyTraits<Table>::enum_value, body.Union()));
  return finished_bytes(builder);
}

template <class Object>
std::string encode_message(const Object& body) {
  flatbuffers::FlatBufferBuilder builder;
  return encode_message(builder, Object::TableType::Pack(builder, &body));
}

/// A view of a message. Throws unless it is well formed and has a body.
const Message& view_message(std::string_view bytes);

inline std::string_view text(const flatbuffers::String* string) {
  return string == nullptr ? std::string_view() : string->string_view();
}

/// A vector field that can be iterated even when it is absent.
template <class Item>
const flatbuffers::Vector<Item>& items(const flatbuffers::Vector<Item>* vector) {
  alignas(8) static constexpr std::array<uint32_t, 2> no_items{};
  return vector != nullptr ? *vector
                           : *reinterpret_cast<const flatbuffers::Vector<Item>*>(no_items.data());
}

inline bool has_feature(const flatbuffers::Vector<flatbuffers::Offset<flatbuffers::String>>* list,
                        std::string_view feature) {
  const auto& names = items(list);
  return std::any_of(names.begin(), names.end(), [&](auto* name) { return text(name) == feature; });
}

/// Converts between a Hash and any other type of 32 bytes.
template <class To = Hash, class From>
To hash_cast(const From& from) {
  return std::bit_cast<To>(from);
}

}  // namespace kiln::schema
