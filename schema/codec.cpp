#include "schema/codec.hpp"

#include <stdexcept>

#include <flatbuffers/minireflect.h>

namespace kiln::schema {
namespace {

using flatbuffers::TypeTable;

/// Walks a buffer as unpacking it would. FlatBuffers' own walk visits every byte of a vector, and
/// takes a union's type on trust.
class Scales {
 public:
  Scales(size_t bytes, std::string_view what) : room_(bytes), what_(what) {}

  void weigh_table(const flatbuffers::Table& table, const TypeTable& type) {
    add(0);
    for (size_t index = 0; index < type.num_elems; ++index) {
      const flatbuffers::TypeCode code = type.type_codes[index];
      const auto kind = static_cast<flatbuffers::ElementaryType>(code.base_type);
      const TypeTable* inner =
          kind == flatbuffers::ET_SEQUENCE ? type.type_refs[code.sequence_ref]() : nullptr;
      const auto field = flatbuffers::FieldIndexToOffset(index);
      if (inner != nullptr && inner->st == flatbuffers::ST_UNION) {
        const auto member = table.GetField<uint8_t>(flatbuffers::FieldIndexToOffset(index - 1), 0);
        if (member == 0 || member >= inner->num_elems) continue;
        inner = inner->type_refs[inner->type_codes[member].sequence_ref]();
      }
      const bool is_apart = kind == flatbuffers::ET_STRING ||
                            (inner != nullptr && inner->st == flatbuffers::ST_TABLE);
      if (!table.CheckField(field) || (!is_apart && code.is_repeating == 0)) continue;
      if (code.is_repeating == 0) {
        weigh_part(table.GetPointer<const void*>(field), inner);
        continue;
      }
      const auto& vector =
          *table.GetPointer<const flatbuffers::Vector<flatbuffers::Offset<flatbuffers::Table>>*>(
              field);
      add(vector.size() * flatbuffers::InlineSize(kind, inner));
      for (size_t at = 0; is_apart && at < vector.size(); ++at) weigh_part(vector.Get(at), inner);
    }
  }

 private:
  /// A string has no type.
  void weigh_part(const void* part, const TypeTable* type) {
    type != nullptr ? weigh_table(*static_cast<const flatbuffers::Table*>(part), *type)
                    : add(static_cast<const flatbuffers::String*>(part)->size());
  }

  void add(size_t bytes) {
    if (bytes > room_ || ++parts_ > max_parts) {
      throw std::runtime_error("oversized " + std::string(what_.substr(0, what_.find(':'))) +
                               (bytes > room_
                                    ? ": it repeats its parts to more than its own size"
                                    : ": the limit is " + std::to_string(max_parts) + " parts"));
    }
    room_ -= bytes;
  }

  size_t room_;
  size_t parts_ = 0;
  std::string_view what_;
};

}  // namespace

void check_weight(std::string_view bytes, const TypeTable& type, std::string_view what) {
  Scales(bytes.size(), what)
      .weigh_table(*flatbuffers::GetRoot<flatbuffers::Table>(bytes.data()), type);
}

void reject(std::string_view what) { throw std::runtime_error("malformed " + std::string(what)); }

std::string finished_bytes(const flatbuffers::FlatBufferBuilder& builder) {
  return {reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize()};
}

const Message& view_message(std::string_view bytes) {
  const auto& message = view<Message>(bytes, "message: it is not a Kiln FlatBuffer");
  if (message.body() == nullptr) reject("message: it has no body");
  return message;
}

}  // namespace kiln::schema
