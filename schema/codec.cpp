#include "schema/codec.hpp"

#include <stdexcept>

namespace kiln::schema {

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
