#include "python/native/tensors.hpp"

#include <algorithm>
#include <cstdint>
#include <utility>

namespace kiln::python {
namespace {

using Pairing = std::pair<DType, nb::dlpack::dtype>;

template <class... Elements>
constexpr Pairing pairings_of[] = {{dtype_of<Elements>, nb::dtype<Elements>()}...};

constexpr auto& pairings =
    pairings_of<bool, std::int8_t, std::int16_t, std::int32_t, std::int64_t, std::uint8_t,
                std::uint16_t, std::uint32_t, std::uint64_t, float, double>;

}  // namespace

Tensor Borrowed::add(nb::handle array) {
  if (nb::isinstance<Tensor>(array)) return nb::cast<Tensor>(array);
  nb::ndarray<nb::ro>& it = arrays_.emplace_back();
  if (!nb::try_cast(array, it, false)) throw nb::type_error("an array refused to share its memory");
  if (it.device_type() != nb::device::cpu::value) {
    throw nb::type_error("an array is not in the host's memory");
  }
  const auto* pairing = std::ranges::find(pairings, it.dtype(), &Pairing::second);
  if (pairing == std::end(pairings)) throw nb::type_error("an array's dtype is not the engine's");
  return Tensor::wrap(pairing->first, const_cast<void*>(it.data()),
                      Shape(it.shape_ptr(), it.shape_ptr() + it.ndim()),
                      Strides(it.stride_ptr(), it.stride_ptr() + it.ndim()));
}

nb::any array_of(const Tensor& tensor) {
  if (tensor.device().gpu()) return nb::borrow<nb::any>(nb::cast(tensor, nb::rv_policy::copy));
  const nb::capsule owner(new Tensor(tensor),
                          [](void* kept) noexcept { delete static_cast<Tensor*>(kept); });
  const std::vector<std::size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const auto dtype = std::ranges::find(pairings, tensor.dtype(), &Pairing::first)->second;
  nb::ndarray<nb::numpy> array(tensor.data(), shape.size(), shape.data(), owner,
                               tensor.strides().data(), dtype);
  return nb::borrow<nb::any>(array.cast());
}

}  // namespace kiln::python
