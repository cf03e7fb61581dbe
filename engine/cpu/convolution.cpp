// All three forms run the tile kernels on the copies that windows.hpp describes.
//
// For the responses, the filters are A and the windows are B. The images' gradient is such a
// correlation too, with stride 1, for each remainder of a position by the stride: only some taps
// reach those positions. For the filters' gradient the windows are A and the responses are B, and
// each image adds to one sum of the filters' size.
#include "engine/cpu/convolution.hpp"

#include <algorithm>
#include <array>

#include "engine/cpu/read_ahead.hpp"
#include "engine/cpu/thread_pool.hpp"
#include "engine/cpu/transfer.hpp"
#include "engine/cpu/windows.hpp"
#include "engine/runtime/iteration.hpp"
#include "engine/tensor/storage.hpp"

namespace kiln::engine::cpu {
namespace {

using Index = std::int64_t;

template <class T>
class Convolver {
 public:
  Convolver(TensorSpan operands, const Tensor& result, const Tiles& tiles,
            const StepContext& context)
      : conv_(*context.node.as<Conv>()),
        shapes_(conv_shapes(conv_, operands)),
        groups_(conv_.options.groups),
        first_(operands[0]),
        second_(operands[1]),
        result_(result),
        tiles_(tiles),
        context_(context),
        threads_(threads_to_multiply(
            element_count(shapes_.responses) *
                (element_count(shapes_.filters) / std::max<Index>(shapes_.filters[0], 1)),
            context.threads)) {}

  void run(const BlockHandler& on_block) const {
    if (first_.size() == 0 || second_.size() == 0) {
      std::fill_n(result_.data<T>(), result_.size(), T{0});
      const Shape& shape = result_.shape();
      for (Index image = 0; on_block && image < shape[0]; ++image) {
        on_block({image, 0, shape[1], 0, shape[2] * shape[3]});
      }
    } else if (conv_.form == Conv::Form::responses) {
      correlate(windows_of_images(), context_.backend.dense(second_), result_, on_block);
    } else if (conv_.form == Conv::Form::images) {
      spread(on_block);
    } else {
      sum_over_images();
    }
  }

 private:
  [[nodiscard]] Tensor allocate(Shape shape) const {
    return context_.backend.allocate(dtype_of<T>, std::move(shape));
  }

  /// Memory for Windows::stage. What lies between its planes reaches only a tile's unused columns.
  [[nodiscard]] Tensor staging_for(const Windows& windows, Index channels) const {
    return allocate({windows.size(channels)});
  }

  /// For some channels of the image after `image`, if they fit the cache beside the present ones.
  [[nodiscard]] ReadAhead next_image(const Tensor& images, Index image, Index channel,
                                     Index channels, Index rows, Index columns) const {
    const Shape& shape = images.shape();
    const Strides& strides = images.strides();
    const Index plane = shape[2] * shape[3];
    if (image + 1 == shape[0] || strides[3] != 1 || strides[2] != shape[3] ||
        channels * plane * Index{sizeof(T)} > resident_bytes() / 2) {
      return {};
    }
    return {images.data<T>() + (image + 1) * strides[0] + channel * strides[1], channels,
            strides[1], plane,
            divide_up(rows, tiles_.height()) * divide_up(columns, tiles_.width())};
  }

  [[nodiscard]] Index shift_of(int side, Index tap) const {
    return tap * conv_.options.dilation[side] - conv_.options.padding[side];
  }

  [[nodiscard]] Windows windows_of_images() const {
    const auto taps = [&](int side) {
      Taps it{
          shapes_.images[2 + side], shapes_.responses[2 + side], conv_.options.stride[side], {}};
      for (Index tap = 0; tap < shapes_.filters[2 + side]; ++tap)
        it.shifts.push_back(shift_of(side, tap));
      return it;
    };
    return {taps(0), taps(1), shapes_.filters[1], sizeof(T)};
  }

  /// Sets `target`, which may have any strides, from the windows of the first operand. The dense
  /// `filters` have a row for each of its channels.
  void correlate(const Windows& windows, const Tensor& filters, const Tensor& target,
                 const BlockHandler& on_block) const {
    const Index channels = first_.shape()[1] / groups_, outputs = target.shape()[1] / groups_;
    const Index bands = windows.bands(), width = windows.width();
    const std::vector<Index> lines = windows.offsets(channels);
    const std::vector<Index> rows = with_spare_rows(offsets_of({outputs}, {std::ssize(lines)}));
    const Strides &from = first_.strides(), &to = target.strides();
    const bool is_direct = is_dense(target);

    run_ranges(threads_, target.shape()[0] * groups_ * bands, [&](Index piece, Index end) {
      const Tensor copies = staging_for(windows, channels);
      const Tensor sums = allocate({is_direct ? 0 : outputs * windows.band_rows() * width});
      for (; piece < end; ++piece) {
        const Index band = piece % bands, group = piece / bands % groups_,
                    image = piece / bands / groups_;
        const Index first_row = band * windows.band_rows(),
                    positions = windows.rows_in(band) * width;
        windows.stage(copies.data<T>(),
                      first_.data<T>() + image * from[0] + group * channels * from[1], &from[1],
                      channels, band);
        T* place = target.data<T>() + image * to[0] + group * outputs * to[1] + first_row * to[2];
        multiply({filters.data<T>() + group * outputs * std::ssize(lines), rows.data(), 1}, outputs,
                 copies.data<T>(), lines, positions, is_direct ? place : sums.data<T>(),
                 is_direct ? to[1] : positions,
                 band + 1 < bands || groups_ > 1
                     ? ReadAhead()
                     : next_image(first_, image, 0, channels, outputs, positions));
        if (!is_direct) {
          const Shape shape{outputs, windows.rows_in(band), width};
          Transfer(dtype_of<T>, false, shape, {to[1], to[2], to[3]}, dense_strides(shape))(
              place, sums.data());
        }
        if (on_block) on_block({image, group * outputs, outputs, first_row * width, positions});
      }
    });
  }

  /// A few columns of the windows stay in the first-level cache while they meet every filter.
  void multiply(Tiles::Left<T> filters, Index count, const T* copies,
                const std::vector<Index>& lines, Index positions, T* sums, Index stride,
                ReadAhead ahead) const {
    for (Index column = 0; column < positions; column += tiles_.width()) {
      for (Index row = 0, rows = 0; row < count; row += rows) {
        rows = tiles_.next_rows(count - row);
        ahead.step();
        tiles_.multiply<T>({filters.data, filters.rows + row, 1}, {copies + column, lines.data()},
                           std::ssize(lines), sums + row * stride + column, stride, rows,
                           std::min(tiles_.width(), positions - column), false);
      }
    }
  }

  /// Along one axis, the taps that reach the image's positions from `start` on, a stride apart.
  struct Phase {
    Taps taps;
    /// The position of each in the filter.
    std::vector<Index> in_filter;
  };

  [[nodiscard]] Phase phase_at(int side, Index start) const {
    const Index stride = conv_.options.stride[side];
    Phase phase{
        {shapes_.responses[2 + side], divide_up(shapes_.images[2 + side] - start, stride), 1, {}},
        {}};
    for (Index tap = 0; tap < shapes_.filters[2 + side]; ++tap) {
      if ((start - shift_of(side, tap)) % stride != 0) continue;
      phase.taps.shifts.push_back((start - shift_of(side, tap)) / stride);
      phase.in_filter.push_back(tap);
    }
    return phase;
  }

  /// Those taps of the filters, with a row for each channel of the images.
  [[nodiscard]] Tensor filters_for(const Phase& rows, const Phase& columns) const {
    const Index outputs = shapes_.filters[0] / groups_, channels = shapes_.filters[1];
    const Strides& strides = second_.strides();
    std::vector<Index> taps;
    for (const Index row : rows.in_filter) {
      for (const Index column : columns.in_filter)
        taps.push_back(row * strides[2] + column * strides[3]);
    }
    Tensor copy = allocate({groups_, channels, outputs, std::ssize(taps)});
    T* to = copy.data<T>();
    const T* from = second_.data<T>();
    for (const Index start :
         offsets_of({groups_, channels, outputs}, {outputs * strides[0], strides[1], strides[0]})) {
      for (const Index tap : taps) *to++ = from[start + tap];
    }
    return copy;
  }

  void spread(const BlockHandler& on_block) const {
    const Shape& shape = result_.shape();
    const Strides& strides = result_.strides();
    const auto [down, across] = conv_.options.stride;
    bool is_cleared = false;
    for (const bool clears : {true, false}) {
      for (Index each = 0; each < std::min(down, shape[2]) * std::min(across, shape[3]); ++each) {
        const Index top = each / std::min(across, shape[3]),
                    left = each % std::min(across, shape[3]);
        const Phase rows = phase_at(0, top), columns = phase_at(1, left);
        const bool is_reached = !rows.in_filter.empty() && !columns.in_filter.empty();
        if (clears && !is_reached && !std::exchange(is_cleared, true)) {
          std::fill_n(result_.data<T>(), result_.size(), T{0});
        }
        if (clears || !is_reached) continue;
        const Tensor target =
            Storage::view(result_, {{shape[0], shape[1], rows.taps.results, columns.taps.results},
                                    {strides[0], strides[1], strides[2] * down, across},
                                    top * strides[2] + left});
        correlate({rows.taps, columns.taps, shapes_.filters[0] / groups_, sizeof(T)},
                  filters_for(rows, columns), target, on_block);
      }
    }
  }

  /// A thread takes some channels of one group, through all the images.
  void sum_over_images() const {
    const Windows windows = windows_of_images();
    const Tensor responses = context_.backend.dense(second_);
    const Index channels = shapes_.filters[1],
                parts = std::min(channels, divide_up(threads_, groups_));
    run_ranges(threads_, groups_ * parts, [&](Index piece, Index end) {
      for (; piece < end; ++piece) {
        const Index first = channels * (piece % parts) / parts;
        sum_channels(windows, responses, piece / parts, first,
                     channels * (piece % parts + 1) / parts - first);
      }
    });
  }

  void sum_channels(const Windows& windows, const Tensor& responses, Index group, Index first,
                    Index count) const {
    const Index outputs = shapes_.filters[0] / groups_, width = tiles_.width(),
                taps = count * windows.taps();
    const Index padded = divide_up(outputs, width) * width,
                longest = windows.band_rows() * windows.width();
    const std::vector<Index> rows = with_spare_rows(windows.offsets(count));
    const std::vector<Index> lines = offsets_of({longest}, {width});
    const Tensor copies = staging_for(windows, count), panel = allocate({longest, width});
    const Tensor sums = allocate({taps, padded});
    const Strides &from = first_.strides(), &strides = responses.strides();

    for (Index each = 0; each < shapes_.images[0] * windows.bands(); ++each) {
      const Index image = each / windows.bands(), band = each % windows.bands();
      const Index depth = windows.rows_in(band) * windows.width();
      windows.stage(
          copies.data<T>(),
          first_.data<T>() + image * from[0] + (group * shapes_.filters[1] + first) * from[1],
          &from[1], count, band);
      const T* planes =
          responses.data<T>() + image * strides[0] + group * outputs * strides[1] + band * longest;
      std::array<ReadAhead, 2> ahead;
      if (band + 1 == windows.bands()) {
        ahead = {
            next_image(first_, image, group * shapes_.filters[1] + first, count, taps, outputs),
            next_image(responses, image, group * outputs, outputs, taps, outputs)};
      }
      for (Index column = 0; column < outputs; column += width) {
        const Index columns = std::min(width, outputs - column);
        pack_panels(panel.data<T>(), {planes + column * strides[1], columns, strides[1], depth, 1},
                    width);
        for (Index row = 0, height = 0; row < taps; row += height) {
          height = tiles_.next_rows(taps - row);
          for (ReadAhead& it : ahead) it.step();
          tiles_.multiply<T>({copies.data<T>(), &rows[row], 1}, {panel.data<T>(), lines.data()},
                             depth, sums.data<T>() + row * padded + column, padded, height, columns,
                             each > 0);
        }
      }
    }
    const Index filter_size = result_.size() / shapes_.filters[0];
    Transfer(dtype_of<T>, false, {outputs, taps}, {filter_size, 1}, {1, padded})(
        result_.data<T>() + group * outputs * filter_size + first * windows.taps(), sums.data());
  }

  const Conv& conv_;
  ConvShapes shapes_;
  Index groups_;
  const Tensor& first_;
  const Tensor& second_;
  const Tensor& result_;
  const Tiles& tiles_;
  const StepContext& context_;
  int threads_;
};

}  // namespace

bool has_blocks(const Conv& conv) {
  return conv.form == Conv::Form::responses ||
         (conv.form == Conv::Form::images && conv.options.stride == Pair{1, 1});
}

void convolve(TensorSpan operands, const Tensor& result, const Tiles& tiles,
              const StepContext& context, const BlockHandler& on_block) {
  if (result.size() == 0) return;
  if (result.dtype() == f32)
    return Convolver<float>(operands, result, tiles, context).run(on_block);
  Convolver<double>(operands, result, tiles, context).run(on_block);
}

}  // namespace kiln::engine::cpu
