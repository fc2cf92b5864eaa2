// Writes the code of one map. A value is computed at an index, which views, pads and gathers change
// on the way down to the values that are in memory.
//
// An index along an axis is a linear form in the loops' coordinates and in computed integers. Where
// a reshape divides one, the loop is split instead if it can be, so that accesses stay strided.
#pragma once

#include "graph/schedule/schedule.h"

namespace sateen::detail::graph {

struct Form {
  /// A loop, or after `kMaxRank` an instruction. Its values run from 0 up to `limit`.
  struct Term {
    int atom;
    std::int64_t limit;
    std::int64_t times;
    // NOLINTNEXTLINE(modernize-use-nullptr): the 0 is the compiler's own
    friend auto operator<=>(const Term&, const Term&) = default;
  };

  std::int64_t constant = 0;
  std::vector<Term> terms = {};

  /// Adds times * other.
  Form& add(const Form& other, std::int64_t times = 1);
  // NOLINTNEXTLINE(modernize-use-nullptr): the 0 is the compiler's own
  friend auto operator<=>(const Form&, const Form&) = default;
};

using Index = std::vector<Form>;

class MapWriter {
 public:
  /// Null for a value that is not in memory.
  using FindPlace = std::function<const Place*(Id)>;

  MapWriter(const Graph& graph, FindPlace find_place)
      : graph_(graph), find_place_(std::move(find_place)) {}

  /// The map computes a value, or for a Reduce its input, at each of its places.
  /// With `exact`, every step is rounded to its type.
  void compute(Id id, bool exact);
  /// The map copies from memory.
  void copy(const Place& from);
  /// The map writes a Scatter's values to the places that its indices name in `to`.
  void scatter(Id id, const Place& to);

  /// The axis along which most of what it reads is contiguous.
  [[nodiscard]] int inner_axis() const;
  /// A reduced axis has size 1 in `to`.
  Step finish(const Place& to) &&;

 private:
  struct Loop {
    int axis;
    std::int64_t extent;
  };

  /// Runs `body` again for as long as it asks for loops to be split.
  void write(const Dims& shape, const std::function<int(const Index&)>& body);
  void arrange_loops();

  int value(Id id, const Index& index, bool exact);
  int computed(Id id, const Index& index, bool exact);
  int elementwise(Id id, const Index& index, bool exact);
  int converted(int x, DType from, DType to, bool rounds);
  int chosen_piece(Id id, const Index& index, bool exact);
  Index reshaped(const Index& index, const Dims& shape, const Dims& to);
  /// Where a Gather or a Scatter is in x. `valid` is set if an index may be wrong.
  Index picked(Id id, const Index& index, int first_index, int& valid);

  std::pair<Form, Form> divide(const Form& form, std::int64_t divisor);
  int load(const Place& place, const Index& index);
  /// The strides along the loops go to `array`. Returns the computed rest, if any.
  int locate(Place& place, const Index& index, Map::Array& array);

  int emit(Map::Code code, bool integer, int which, std::array<int, 3> args = {-1, -1, -1});
  int number(float value);
  int integer(const Form& form);
  int integral(IntegerOp op, int a, int b);
  int choose(int condition, int a, int b);
  [[nodiscard]] static Form atom(int instruction, std::int64_t limit);

  const Graph& graph_;
  FindPlace find_place_;
  Dims shape_;
  std::vector<Loop> loops_;
  /// A loop, and the extent of the inner one that it should lose.
  std::optional<std::pair<int, std::int64_t>> split_;
  Index index_;

  Map map_;
  Step step_;
  std::map<std::tuple<Id, Index, bool>, int> values_;
  std::map<Map::Instruction, int> emitted_;
  std::map<Form, int> forms_;
  /// For a Scatter.
  std::optional<Place> scattered_;
};

}  // namespace sateen::detail::graph
