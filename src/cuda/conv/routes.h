// The ways to run a convolution: for each kernel family, the form in which it takes the problem.
#pragma once

#include "cuda/conv/arrangement.h"
#include "cuda/product/schedule.h"

namespace sateen::detail::cuda {

struct Route {
  std::shared_ptr<const Arrangement> arrangement;
  Product arranged;
  /// Their estimates include the arrangement's copies.
  std::vector<Schedule> schedules;
};

std::vector<Route> conv_routes(const Gpu& gpu, const Product& problem);

// The families that only convolutions have. Each takes the problem as its route arranges it.
void add_stem_schedules(const Gpu& gpu, Oriented oriented, std::vector<Schedule>& schedules);
void add_depthwise_schedules(const Gpu& gpu, Oriented oriented, std::vector<Schedule>& schedules);
void add_narrow_group_schedules(const Gpu& gpu, const Product& problem, int group_filters,
                                std::vector<Schedule>& schedules);
void add_winograd_schedules(const Gpu& gpu, Oriented oriented, std::vector<Schedule>& schedules);

}  // namespace sateen::detail::cuda
