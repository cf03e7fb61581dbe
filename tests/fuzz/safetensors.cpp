// A safetensors file. What loads must also be saved, and load again as the same.

#include <kiln/client.hpp>
#include <kiln/tensor.hpp>

#include "base/files.hpp"
#include "fuzz/support.hpp"

namespace kiln::fuzz {

void try_input(std::string_view input) {
  const std::string path = scratch() + "/model.safetensors";
  replace_file(path, input, 0600);
  NamedTensors tensors;
  try {
    tensors = load_safetensors(path);
  } catch (const Error&) {
    return;
  }
  save_safetensors(path, tensors);
  const std::string saved = read_file(path);
  const NamedTensors again = load_safetensors(path);
  save_safetensors(path, again);
  expect(again.size() == tensors.size() && read_file(path) == saved, "tensors survive saving");
}

}  // namespace kiln::fuzz
