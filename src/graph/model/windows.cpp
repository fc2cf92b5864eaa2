// Convolutions and pooling.
#include <algorithm>

#include "graph/model/operators.h"
#include "graph/model/taps.h"

namespace sateen::detail::graph {
namespace {

struct WindowAxis {
  std::int64_t input = 1;
  std::int64_t taps = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t before = 0;
  std::int64_t after = 0;

  [[nodiscard]] std::int64_t span() const { return (taps - 1) * dilation + 1; }
};

/// For the last axes of x. With `same`, the pads are what `total_for` gives.
std::vector<WindowAxis> window_of(const Arguments& in, const Dims& taps, auto total_for) {
  const int count = taps.size();
  const int first = in[0].axis(-count);
  const Dims strides = in.extents("strides", count, 1, 1);
  const Dims dilations = in.extents("dilations", count, 1, 1);
  const Dims pads = in.extents("pads", 2 * count, 0, 0);
  const int same = in.choice("same", {"", "upper", "lower"});
  std::vector<WindowAxis> axes;
  for (int i = 0; i < count; ++i) {
    if (std::max(taps[i], in[0].size(first + i)) > 1 << 30)
      reject("an axis has more than 2^30 places");
    WindowAxis axis{in[0].size(first + i), taps[i], strides[i],
                    dilations[i],          pads[i], pads[count + i]};
    if (same != 0) {
      const std::int64_t total = std::max<std::int64_t>(total_for(axis, i), 0);
      axis.before = (total + same - 1) / 2;
      axis.after = total - axis.before;
    }
    axes.push_back(axis);
  }
  return axes;
}

std::int64_t padding_for_same(const WindowAxis& axis, int /*which*/) {
  return (ceil_div(axis.input, axis.stride) - 1) * axis.stride + axis.span() - axis.input;
}

/// One spatial axis becomes the width.
Value as_image(Value x) {
  return x.rank() == 4 ? x : reshape(x, {x.size(0), x.size(1), 1, x.size(2)});
}

template <class Kind>
Value convolve(const Arguments& in, Kind kind, std::vector<WindowAxis> axes) {
  if (axes.size() == 1) axes.insert(axes.begin(), WindowAxis());
  for (int i = 0; i < 2; ++i) {
    kind.conv.stride[i] = axes[i].stride;
    kind.conv.dilation[i] = axes[i].dilation;
    kind.conv.padding[i] = {axes[i].before, axes[i].after};
  }
  kind.conv.groups = in.integer("groups", 1);
  Values inputs = {as_image(in[0]), as_image(in[1])};
  if (const auto bias = in.optional(2)) inputs.push_back(*bias);
  const Value y = layer(kind, inputs);
  return in[0].rank() == 4 ? y : reshape(y, {y.size(0), y.size(1), y.size(3)});
}

Dims filter_taps(const Arguments& in) {
  if (in[0].rank() != in[1].rank() || in[0].rank() < 3 || in[0].rank() > 4) {
    reject("x has shape ", in[0].shape(), " and the weight ", in[1].shape(),
           "; a convolution has one or two spatial axes");
  }
  return part(in[1].shape(), 2, in[1].rank());
}

Value conv_transposed(const Arguments& in) {
  const Dims taps = filter_taps(in);
  const Dims extra = in.extents("output_pads", taps.size(), 0, 0);
  op::ConvTranspose kind;
  kind.conv.output_padding = {taps.size() == 2 ? extra[0] : 0, extra.back()};
  return convolve(in, kind, window_of(in, taps, [&](const WindowAxis& axis, int which) {
                    return axis.span() + extra[which] - axis.stride;
                  }));
}

std::int64_t pooled_size(const WindowAxis& axis, bool ceil) {
  const std::int64_t room =
      axis.input + axis.before + axis.after - axis.span() + (ceil ? axis.stride - 1 : 0);
  if (room < 0 || axis.input == 0)
    reject("a window of ", axis.span(), " does not fit an axis of ", axis.input);
  const std::int64_t last = room / axis.stride;
  // No window starts past x's end.
  return last + (ceil && last * axis.stride >= axis.input + axis.before ? 0 : 1);
}

std::vector<WindowAxis> pooling_window(const Arguments& in) {
  return window_of(in, in.extents("sizes", in.integers("sizes").size(), 1), padding_for_same);
}

Taps window_taps(const WindowAxis& axis, bool ceil, bool count_pads) {
  const std::int64_t results = pooled_size(axis, ceil);
  Taps taps(results, axis.taps);
  for (std::int64_t result = 0; result < results; ++result) {
    const auto place = [&](std::int64_t tap) {
      return result * axis.stride - axis.before + tap * axis.dilation;
    };
    const auto inside = [&](std::int64_t tap) {
      return place(tap) >= 0 && place(tap) < axis.input;
    };
    double count = 0;
    for (std::int64_t tap = 0; tap < axis.taps; ++tap) {
      count += (count_pads ? place(tap) < axis.input + axis.after : inside(tap)) ? 1 : 0;
    }
    for (std::int64_t tap = 0; tap < axis.taps; ++tap) {
      if (inside(tap)) taps.add(result, place(tap), 1 / count);
    }
  }
  return taps;
}

Value max_pooled(const Arguments& in) {
  const std::vector<WindowAxis> axes = pooling_window(in);
  const bool ceil = in.flag("ceil");
  Value x = in[0];
  const auto is_plain = [ceil](const WindowAxis& axis) {
    return axis.dilation == 1 && axis.before == axis.after && axis.before <= axis.taps / 2 &&
           axis.input + 2 * axis.before >= axis.taps &&
           pooled_size(axis, ceil) == pooled_size(axis, false);
  };
  if (x.rank() == 4 && axes.size() == 2 && is_floating(x.dtype()) &&
      std::ranges::all_of(axes, is_plain)) {
    return layer(op::MaxPool{{{axes[0].taps, axes[1].taps},
                              {axes[0].stride, axes[1].stride},
                              {axes[0].before, axes[1].before}}},
                 {x});
  }
  int axis = x.rank() - static_cast<int>(axes.size());
  for (const WindowAxis& window : axes) x = window_taps(window, ceil, false).largest(x, axis++);
  return x;
}

/// If each last axis is cut into equal windows: combines them in one step.
Value pooled_evenly(Value x, const Dims& results, Combine combine) {
  const int first = x.rank() - results.size();
  Dims apart = part(x.shape(), 0, first);
  Dims pooled = apart;
  for (int i = 0; i < results.size(); ++i) {
    apart = joined(apart, {results[i], x.size(first + i) / results[i]});
    pooled = joined(pooled, {results[i], 1});
  }
  return reshape(reduce(reshape(x, apart), pooled, combine, x.dtype(), combine == Combine::sum),
                 joined(part(x.shape(), 0, first), results));
}

Value average_pooled(const Arguments& in) {
  const std::vector<WindowAxis> axes = pooling_window(in);
  Value x = in[0];
  Dims results;
  for (const WindowAxis& axis : axes) {
    const bool even =
        axis.taps == axis.stride && axis.dilation == 1 && axis.before + axis.after == 0;
    if (even && axis.input % axis.taps == 0 && axis.input > 0)
      results.push_back(axis.input / axis.taps);
  }
  if (results.size() == std::ssize(axes)) return pooled_evenly(x, results, Combine::sum);
  int axis = x.rank() - static_cast<int>(axes.size());
  for (const WindowAxis& window : axes) {
    x = window_taps(window, in.flag("ceil"), in.flag("count_pads")).weighted_sum(x, axis++);
  }
  return cast(x, in[0].dtype());
}

Operator adaptive_pool(Combine combine) {
  return [combine](const Arguments& in) {
    Value x = in[0];
    const Dims results = in.extents("sizes", in.integers("sizes").size(), 1);
    const int first = x.axis(-results.size());
    bool even = true;
    for (int i = 0; i < results.size(); ++i) even = even && x.size(first + i) % results[i] == 0;
    if (even) return pooled_evenly(x, results, combine);
    for (int i = 0; i < results.size(); ++i) {
      const std::int64_t size = x.size(first + i);
      Taps taps(results[i], ceil_div(size, results[i]) + 1);
      for (std::int64_t result = 0; result < results[i]; ++result) {
        const std::int64_t begin = result * size / results[i];
        const std::int64_t end = ceil_div((result + 1) * size, results[i]);
        for (std::int64_t place = begin; place < end; ++place) {
          taps.add(result, place, 1 / static_cast<double>(end - begin));
        }
      }
      x = combine == Combine::max ? taps.largest(x, first + i) : taps.weighted_sum(x, first + i);
    }
    return cast(x, in[0].dtype());
  };
}

}  // namespace

OperatorTable window_operators() {
  return {
      {"conv",
       [](const Arguments& in) {
         return convolve(in, op::Conv{}, window_of(in, filter_taps(in), padding_for_same));
       }},
      {"conv_transpose", conv_transposed},
      {"max_pool", max_pooled},
      {"average_pool", average_pooled},
      {"adaptive_average_pool", adaptive_pool(Combine::sum)},
      {"adaptive_max_pool", adaptive_pool(Combine::max)},
      {"resize", resized},
  };
}

}  // namespace sateen::detail::graph
