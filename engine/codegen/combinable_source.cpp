#include "engine/codegen/combinable_source.hpp"

#include <string_view>

#include <kiln/client.hpp>

namespace kiln::engine {

CombinableSource::CombinableSource(std::string generated)
    : suffix("_" + std::to_string(std::hash<std::string>()(generated) % 1'000'000'000)) {
  constexpr std::string_view placeholder = "_ID(";
  for (std::size_t at = 0; (at = generated.find(placeholder, at)) != std::string::npos;) {
    generated.replace(at, placeholder.size(), suffix + '(');
  }
  text = kiln::detail::combinable(generated);
}

}  // namespace kiln::engine
