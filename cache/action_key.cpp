#include "cache/action_key.hpp"

#include "base/memory.hpp"
#include "base/text.hpp"
#include "schema/codec.hpp"

namespace kiln::cache {

using schema::items;
using schema::text;

Digest key_of(const schema::Action& action, Scope scope) {
  Hasher hasher;
  hasher.field('A', text(action.kind()))
      .field('S', concat(static_cast<char>(scope.kind), scope.id))
      .field('G', concat(action.generation()));
  for (const schema::KeyField* field : items(action.fields())) {
    hasher.field('n', text(field->name()));
    for (const auto* value : items(field->values())) hasher.field('v', text(value));
  }
  return hasher.finish();
}

Digest key_of_job(std::string_view kind, const schema::PackedJob& job) {
  const Mapping files = Mapping::of_frozen(job.input_files);
  return Hasher().field('J', kind).field('e', job.encoded).field('f', files.bytes()).finish();
}

}  // namespace kiln::cache
