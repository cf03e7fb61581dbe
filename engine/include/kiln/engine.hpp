// Kiln's engine: describe a computation once, compile it, and call it on tensors of any size.
//
//   auto a = kiln::input("a", kiln::f32, 2), b = kiln::input("b", kiln::f32, 2);
//   auto predict = kiln::compile({a, b}, {round(sigmoid(a + b))});
//   kiln::Tensor labels = predict(scores, bias)[0];
#pragma once

#include <kiln/function.hpp>
#include <kiln/ops.hpp>
#include <kiln/tensor.hpp>
#include <kiln/value.hpp>
