// A .npy file. What loads must also be saved, and load again as the same.

#include <kiln/client.hpp>
#include <kiln/tensor.hpp>

#include "base/files.hpp"
#include "fuzz/support.hpp"

namespace kiln::fuzz {

void try_input(std::string_view input) {
  const std::string path = scratch() + "/array.npy";
  replace_file(path, input, 0600);
  std::optional<Tensor> tensor;
  try {
    tensor = load_npy(path);
  } catch (const Error&) {
    return;
  }
  save_npy(path, *tensor);
  const std::string saved = read_file(path);
  const Tensor again = load_npy(path);
  save_npy(path, again);
  expect(again.shape() == tensor->shape() && again.dtype() == tensor->dtype() &&
             read_file(path) == saved,
         "an array survives saving");
}

}  // namespace kiln::fuzz
