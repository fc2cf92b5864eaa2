#include "cuda/conv/routes.h"

#include "core/support.h"
#include "cuda/conv/phases.h"
#include "cuda/cost/cost.h"
#include "cuda/runtime/layout.h"

namespace sateen::detail::cuda {
namespace {

using Axes = ConvForm::Axes;

class Router {
 public:
  Router(const Gpu& gpu, const Product& problem)
      : gpu_(gpu),
        p_(problem),
        conv_(*problem.conv),
        joins_(can_join_phases(gpu, problem)),
        plain_(joins_ ? with_joined_phases(problem) : problem) {}

  std::vector<Route> routes() && {
    const bool forced = conv_.algorithm == ConvAlgorithm::winograd;
    if (forced && gpu_.architecture < 80) {
      throw ValueError(concat("Winograd needs a GPU of compute capability 8.0 or later, which the ",
                              gpu_.name, " is not; leave the algorithm to the planner"));
    }
    // In 16 bits the transformed operands are rounded, which only the caller may allow.
    const bool exact = conv_.algorithm == ConvAlgorithm::automatic && p_.a.dtype == DType::float32;
    if ((forced || exact) && conv_.suits_winograd() && gpu_.architecture >= 80) {
      add({Axes::given, kernels::kWinogradLine / size_of(p_.a.dtype), false,
           FilterLayout::winograd},
          add_winograd_schedules);
    }
    if (forced) return std::move(routes_);

    add({.channel_multiple = 4}, add_fma_schedules);
    if (joins_) add_tensor_core_routes();
    if (conv_.dilates_input()) return std::move(routes_);
    if (conv_.channels == 1 && p_.batch[Convolution::kGroups] > 1) {
      add({Axes::depthwise}, add_depthwise_schedules);
    } else {
      add_narrow_groups();
      add_tensor_core_routes();
    }
    return std::move(routes_);
  }

 private:
  /// ResNeXt's groups, of which each would fill only a corner of a tile.
  void add_narrow_groups() {
    const auto narrow = [](std::int64_t size) { return size % 4 == 0 && size <= 16; };
    if (p_.batch[Convolution::kGroups] == 1 || !narrow(conv_.channels) || !narrow(p_.n)) return;
    const bool x_fits = has_aligned_rows(p_.a, conv_.channels, 4 * size_of(p_.a.dtype));
    add({Axes::all_filters, 1, !x_fits, FilterLayout::filters_last},
        [this](const Gpu& gpu, Oriented oriented, std::vector<Schedule>& schedules) {
          add_narrow_group_schedules(gpu, oriented.problem, static_cast<int>(p_.n), schedules);
        });
  }

  void add_tensor_core_routes() {
    const int piece = 16 / size_of(p_.a.dtype);
    if (conv_.channels <= 4 && !joins_) add({.filter = FilterLayout::lines}, add_stem_schedules);

    const Matrix taps = filter_taps(p_);
    const bool x_fits = has_whole_pieces(p_.a, conv_.channels) && fits_tma_strides(p_.a);
    const bool filter_fits =
        has_whole_pieces(taps, conv_.channels) && fits_tma(taps, conv_.channels, tap_counts(p_));
    ConvForm lines{Axes::pixels, piece, !x_fits,
                   filter_fits ? FilterLayout::given : FilterLayout::lines};
    if (joins_) lines.filter = FilterLayout::phases;
    const auto runs = x_fits || joins_ ? std::nullopt : layout_of_runs(p_);
    add(runs ? ConvForm{.filter = *runs} : lines, add_mma_schedules);
    add_halos(lines);

    // A step must not run on into the next group, whose NaN would not vanish times zero.
    const bool whole_steps = x_fits && conv_.channels % 64 == 0 &&
                             p_.a.batch_strides[Convolution::kGroups] == conv_.channels;
    if (!fits_im2col(plain_) || (p_.batch[Convolution::kGroups] > 1 && !whole_steps)) return;
    lines.channel_multiple = 32;
    add(lines, [](const Gpu& gpu, Oriented oriented, std::vector<Schedule>& schedules) {
      add_wgmma_schedules(gpu, oriented, nullptr, schedules);
    });
  }

  void add_halos(ConvForm form) {
    // Wider layers are bound by their products, and their filters would fill shared memory.
    constexpr int kMostChannels = 64;
    constexpr int kMostTaps = 49;
    const bool grouped = p_.batch[Convolution::kGroups] > 1;
    const std::int64_t taps = plain_.conv->taps();
    if (conv_.channels % 8 != 0 || conv_.channels > kMostChannels || taps > kMostTaps ||
        (grouped && (p_.n % 8 != 0 || p_.n > kMostChannels)))
      return;
    form.axes = Axes::all_filters_and_pixels;
    add(form, [&](const Gpu& gpu, Oriented oriented, std::vector<Schedule>& schedules) {
      add_halo_schedules(gpu, oriented.problem,
                         {map_of(plain_), grouped ? static_cast<int>(p_.n) : 0}, schedules);
    });
  }

  static std::array<std::int64_t, 2> map_of(const Product& p) {
    return {p.batch[Convolution::kHeight], p.m};
  }

  void add(const ConvForm& form, const auto& family) {
    const auto arrangement = std::make_shared<const Arrangement>(p_, form);
    Route route{arrangement, arrangement->apply(p_), {}};
    family(gpu_, {route.arranged, false}, route.schedules);

    double copies = 0;
    if (const auto& x = arrangement->x_copy())
      copies += copy_microseconds(costs_of(gpu_), x->bytes());
    if (const auto& filter = arrangement->filter_copy(); filter && !p_.packed) {
      copies += copy_microseconds(costs_of(gpu_), 2 * filter->bytes());
    }
    const bool joined = form.filter == FilterLayout::phases;
    std::erase_if(route.schedules,
                  [&](const Schedule& s) { return joined && !s.ports[0].staged(); });
    for (Schedule& schedule : route.schedules) {
      schedule.microseconds += copies;
      schedule.map = map_of(joined ? plain_ : p_);
      if (joined) schedule.ports[0].access = kernels::Access::staged_phases;
      for (int axis = 0; axis < p_.batch.size(); ++axis) {
        if (route.arranged.batch[axis] == 1) schedule.fixed_axes |= 1 << axis;
      }
    }
    routes_.push_back(std::move(route));
  }

  const Gpu& gpu_;
  const Product& p_;
  const Convolution& conv_;
  const bool joins_;
  /// The geometry that the tensor cores' kernels see.
  const Product plain_;
  std::vector<Route> routes_;
};

}  // namespace

std::vector<Route> conv_routes(const Gpu& gpu, const Product& problem) {
  return Router(gpu, problem).routes();
}

}  // namespace sateen::detail::cuda
