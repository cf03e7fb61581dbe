#include "python/native/dlpack.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

namespace kiln::python {
namespace {

using Numbers = std::vector<std::int64_t>;
/// DLPack's number for a kind of device, and an ordinal.
using Device = std::pair<int, int>;

/// An array from any library, by way of DLPack or the buffer protocol. Its elements stay where they
/// are for as long as this lives.
class Loan {
 public:
  Loan(nb::handle array, bool writes) {
    nb::ndarray<> writable;
    if (writes && nb::try_cast(array, writable, false)) {
      array_ = nb::ndarray<nb::ro>(writable);
    } else if (!nb::try_cast(array, array_, false)) {
      throw nb::type_error("is not an array of numbers in this machine's byte order");
    } else if (writes) {
      throw nb::value_error("is read-only, and the parameter is not const");
    }
  }

  [[nodiscard]] std::uintptr_t address() const { return as_integer(array_.data()); }
  [[nodiscard]] Device device() const { return {array_.device_type(), array_.device_id()}; }
  [[nodiscard]] Numbers shape() const {
    return {array_.shape_ptr(), array_.shape_ptr() + array_.ndim()};
  }
  [[nodiscard]] Numbers strides() const {
    return {array_.stride_ptr(), array_.stride_ptr() + array_.ndim()};
  }

  /// As NumPy names it.
  [[nodiscard]] std::string dtype() const {
    const std::string bits = std::to_string(array_.dtype().bits);
    switch (static_cast<nb::dlpack::dtype_code>(array_.dtype().code)) {
      using enum nb::dlpack::dtype_code;
      case Bool: return "bool";
      case Int: return "int" + bits;
      case UInt: return "uint" + bits;
      case Float: return "float" + bits;
      case Bfloat: return "bfloat" + bits;
      case Complex: return "complex" + bits;
      default: return "an unknown type of " + bits + " bits";
    }
  }

  /// Whether the elements are adjacent and in row-major order.
  [[nodiscard]] bool is_dense() const {
    std::int64_t expected = 1;
    for (std::size_t axis = array_.ndim(); axis-- > 0;) {
      if (array_.shape(axis) != 1 && array_.stride(axis) != expected) return array_.size() == 0;
      expected *= array_.shape_ptr()[axis];
    }
    return true;
  }

 private:
  nb::ndarray<nb::ro> array_;
};

/// An object whose `__dlpack__` gives a dense array in the memory of `owner`. `dtype` has DLPack's
/// number for the kind of element, and its bits.
nb::any lend(nb::handle owner, std::uintptr_t address, const std::vector<std::size_t>& shape,
             std::pair<std::uint8_t, std::uint8_t> dtype, Device device) {
  nb::ndarray<nb::array_api> array(as_pointer(address), shape.size(), shape.data(), owner, nullptr,
                                   {dtype.first, dtype.second, 1}, device.first, device.second);
  return nb::borrow<nb::any>(array.cast());
}

}  // namespace

void bind_dlpack(nb::module_& module) {
  nb::class_<Loan>(module, "Loan")
      .def(nb::init<nb::handle, bool>())
      .def("address", &Loan::address)
      .def("device", &Loan::device)
      .def("shape", &Loan::shape)
      .def("strides", &Loan::strides)
      .def("dtype", &Loan::dtype)
      .def("is_dense", &Loan::is_dense);
  module.def("lend", lend);
}

}  // namespace kiln::python
