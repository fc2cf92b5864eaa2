// The indices and the loops of a map.
#include <algorithm>
#include <numeric>

#include "graph/schedule/map_writer.h"
#include "graph/shapes.h"

namespace sateen::detail::graph {
namespace {

/// It leaves room for one that stands in for the axes of a scalar.
constexpr std::size_t kMostLoops = kMaxRank - 4;

std::int64_t floor_div(std::int64_t a, std::int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

bool is_loop(const Form::Term& term) { return term.atom < kMaxRank; }

/// The one that reads the most distinct elements.
const Map::Array* largest_array(const Map& map) {
  const auto elements = [&map](const Map::Array& array) {
    std::int64_t count = array.granule != 0 ? map.extents.product() - 1 : 1;
    for (int axis = 0; array.granule == 0 && axis < map.extents.size(); ++axis) {
      count *= array.strides[axis] != 0 ? map.extents[axis] : 1;
    }
    return std::pair(count + (array.granule != 0 ? 1 : 0), is_floating(array.dtype));
  };
  const auto found = std::ranges::max_element(map.arrays, {}, elements);
  return found != map.arrays.end() ? &*found : nullptr;
}

}  // namespace

Form& Form::add(const Form& other, std::int64_t times) {
  constant += other.constant * times;
  for (const Term& term : other.terms) {
    auto place = std::ranges::lower_bound(terms, term.atom, {}, &Term::atom);
    if (place == terms.end() || place->atom != term.atom)
      place = terms.insert(place, {term.atom, term.limit, 0});
    if ((place->times += term.times * times) == 0) terms.erase(place);
  }
  return *this;
}

Form MapWriter::atom(int instruction, std::int64_t limit) {
  return limit > 1 ? Form{0, {{kMaxRank + instruction, limit, 1}}} : Form{};
}

void MapWriter::write(const Dims& shape, const std::function<int(const Index&)>& body) {
  shape_ = shape;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1) loops_.push_back({axis, shape[axis]});
  }
  while (true) {
    map_ = {};
    step_ = {};
    values_.clear();
    emitted_.clear();
    forms_.clear();
    index_.assign(shape.size(), {});
    for (const auto& [axis, extent] : loops_) {
      index_[axis] = Form{0, {{map_.extents.size(), extent, 1}}}.add(index_[axis], extent);
      map_.extents.push_back(extent);
    }
    map_.result = body(index_);
    if (!split_) return;
    const auto [loop, inner] = *std::exchange(split_, {});
    loops_[loop].extent /= inner;
    loops_.insert(loops_.begin() + loop + 1, {loops_[loop].axis, inner});
  }
}

std::pair<Form, Form> MapWriter::divide(const Form& form, std::int64_t divisor) {
  Form quotient;
  Form rest{form.constant};
  std::int64_t low = form.constant;
  std::int64_t high = form.constant;
  for (const Form::Term& term : form.terms) {
    if (term.times % divisor == 0) {
      quotient.terms.push_back({term.atom, term.limit, term.times / divisor});
      continue;
    }
    rest.terms.push_back(term);
    (term.times < 0 ? low : high) += term.times * (term.limit - 1);
  }
  quotient.constant = floor_div(low, divisor);
  rest.constant -= quotient.constant * divisor;
  high -= quotient.constant * divisor;
  if (high < divisor) return {quotient, rest};

  for (const Form::Term& term : rest.terms) {
    const std::int64_t inner = divisor / term.times;
    if (is_loop(term) && inner > 1 && inner * term.times == divisor && inner < term.limit &&
        term.limit % inner == 0 && loops_.size() < kMostLoops && !split_) {
      split_ = {term.atom, inner};
    }
  }
  const int dividend = integer(rest);
  const int by = integer({divisor});
  quotient.add(atom(integral(IntegerOp::divide, dividend, by), high / divisor + 1));
  return {quotient, atom(integral(IntegerOp::fmod, dividend, by), divisor)};
}

Index MapWriter::reshaped(const Index& index, const Dims& shape, const Dims& to) {
  Index result(to.size());
  // Runs of axes with as many elements on both sides do not depend on each other.
  for (int from = 0, first = 0; first < to.size();) {
    if (to[first] == 1) {
      ++first;
      continue;
    }
    Form flat;
    std::int64_t taken = 1;
    std::int64_t given = to[first];
    int end = first + 1;
    while (taken != given) {
      if (taken > given) {
        given *= to[end++];
        continue;
      }
      flat = Form(index[from]).add(flat, shape[from]);
      taken *= shape[from++];
    }
    for (int axis = end - 1; axis > first; --axis)
      std::tie(flat, result[axis]) = divide(flat, to[axis]);
    result[first] = flat;
    first = end;
  }
  return result;
}

int MapWriter::locate(Place& place, const Index& index, Map::Array& array) {
  Form offset;
  for (int axis = 0; axis < place.shape.size(); ++axis)
    offset.add(index[axis], place.strides[axis]);
  place.offset += std::exchange(offset.constant, 0);
  array = {nullptr, place.dtype, filled(map_.extents.size(), 0)};
  for (const Form::Term& term : offset.terms) {
    if (is_loop(term)) {
      array.strides[term.atom] = term.times;
    } else {
      array.granule = std::gcd(array.granule, term.times);
      array.reach += std::max<std::int64_t>(term.times * (term.limit - 1), 0);
    }
  }
  std::erase_if(offset.terms, is_loop);
  return offset.terms.empty() ? Map::kNone : integer(offset);
}

int MapWriter::integer(const Form& form) {
  // Equal constants keep their own places: a kernel must not depend on their values.
  if (const auto found = forms_.find(form); found != forms_.end() && !form.terms.empty())
    return found->second;
  Map::Affine affine{form.constant, filled(map_.extents.size(), 0)};
  bool needed = form.constant != 0 || form.terms.empty();
  int sum = Map::kNone;
  const auto add = [&](int term) {
    sum = sum == Map::kNone ? term : integral(IntegerOp::add, sum, term);
  };
  for (const Form::Term& term : form.terms) {
    if (is_loop(term)) {
      affine.strides[term.atom] = term.times;
      needed = true;
    } else {
      const int own = term.atom - kMaxRank;
      add(term.times == 1 ? own : integral(IntegerOp::multiply, own, integer({term.times})));
    }
  }
  if (needed) {
    map_.affines.push_back(affine);
    add(emit(Map::Code::affine, true, static_cast<int>(map_.affines.size()) - 1));
  }
  return forms_[form] = sum;
}

int MapWriter::inner_axis() const {
  const Map::Array* largest = largest_array(map_);
  for (int loop = 0; largest != nullptr && loop < map_.extents.size(); ++loop) {
    if (largest->strides[loop] == 1) return loops_[loop].axis;
  }
  return shape_.size() - 1;
}

Step MapWriter::finish(const Place& to) && {
  Place& output = step_.places.emplace_back(scattered_.value_or(to));
  if (!scattered_) {
    for (int axis = 0; axis < shape_.size(); ++axis) {
      if (to.shape[axis] == 1) index_[axis] = {};
    }
    locate(output, index_, map_.output);
  }
  arrange_loops();
  step_.work = std::move(map_);
  return std::move(step_);
}

/// Orders the loops as memory lies, with the reduced ones last, and merges those that can be one.
void MapWriter::arrange_loops() {
  const bool reduces = map_.combine != Combine::none;
  const Map::Array* largest = largest_array(map_);
  const Dims guide =
      (reduces || scattered_) && largest != nullptr ? largest->strides : map_.output.strides;
  const auto is_reduced = [&](int loop) { return reduces && map_.output.strides[loop] == 0; };
  const auto step_of = [&](int loop) {
    return guide[loop] != 0 ? std::abs(guide[loop]) : std::numeric_limits<std::int64_t>::max();
  };
  std::vector<int> order(map_.extents.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {},
                           [&](int loop) { return std::pair(is_reduced(loop), -step_of(loop)); });

  std::vector<Dims*> all = {&map_.output.strides};
  for (Map::Array& array : map_.arrays) all.push_back(&array.strides);
  for (Map::Affine& affine : map_.affines) all.push_back(&affine.strides);
  Dims extents;
  // The innermost of the loops that each is made of.
  Dims sources;
  int kept = 0;
  for (const int loop : order) {
    const auto continues = [&](const Dims* strides) {
      return (*strides)[static_cast<int>(sources.back())] == (*strides)[loop] * map_.extents[loop];
    };
    if (sources.empty() || !std::ranges::all_of(all, continues)) {
      extents.push_back(1);
      sources.push_back(loop);
      kept += is_reduced(loop) ? 0 : 1;
    }
    extents.back() *= map_.extents[loop];
    sources.back() = loop;
  }
  const bool along_terms =
      reduces &&
      (kept == 0 || step_of(order.back()) < step_of(static_cast<int>(sources[kept - 1])));
  const int added = kept == 0 ? 1 : 0;
  for (Dims* strides : all) *strides = joined(filled(added, 0), permuted(*strides, sources));
  map_.extents = joined(filled(added, 1), extents);
  map_.kept = kept + added;
  map_.inner = (along_terms ? map_.extents.size() : map_.kept) - 1;
}

}  // namespace sateen::detail::graph
