// Engines from C++, and what a damaged file or graph does to them.
#include <gmock/gmock.h>

#include <fstream>
#include <regex>

#include "core/files.h"
#include "support/models.h"

namespace sateen::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

std::string spliced(std::string_view whole, std::size_t first, std::size_t count,
                    std::string_view part) {
  return detail::concat(whole.substr(0, first), part, whole.substr(first + count));
}

class EngineFile : public testing::Test {
 protected:
  void SetUp() override {
    small_engine().save(path_);
    bytes_ = *detail::read_file(path_);
  }
  void TearDown() override { std::filesystem::remove(path_); }

  [[nodiscard]] Engine load_as(const std::string& bytes) const {
    std::ofstream(path_, std::ios::binary) << bytes;
    return Engine::load(path_);
  }

  const std::filesystem::path path_ =
      detail::concat(testing::TempDir(), "engine", std::random_device{}());
  std::string bytes_;
};

TEST_F(EngineFile, GivesTheSameResultsAndIsWrittenTheSameAgain) {
  const Engine loaded = Engine::load(path_);
  EXPECT_EQ(run_small(loaded, 5), run_small(small_engine(), 5));
  loaded.save(path_);
  EXPECT_EQ(*detail::read_file(path_), bytes_);
}

TEST_F(EngineFile, NamesWhatIsWrongWithIt) {
  const auto expect_fault = [this](const std::string& bytes, const char* cause) {
    EXPECT_THAT([&] { static_cast<void>(load_as(bytes)); },
                ThrowsMessage<ValueError>(HasSubstr(cause)));
  };
  const auto replaced = [this](std::string_view old, std::string_view text) {
    return spliced(bytes_, bytes_.find(old), old.size(), text);
  };
  expect_fault("", "ends before");
  expect_fault(bytes_.substr(0, bytes_.size() - 1), "cut short");
  expect_fault(replaced(R"("sateen.engine":"1")", R"("sateen.engine":"2")"), "format 2");
  expect_fault(replaced("relu", "silu"), "graph is damaged");
  expect_fault(spliced(bytes_, bytes_.size() - 999, 1, "?"), "is damaged");
}

TEST_F(EngineFile, AChangedByteIsRefusedOrHarmless) {
  const std::vector<double> expected = run_small(small_engine());
  std::mt19937 random(3);
  int refused = 0;
  for (int trial = 0; trial < 300; ++trial) {
    std::string bytes = bytes_;
    bytes[random() % bytes.size()] ^= static_cast<char>(1 << random() % 8);
    try {
      EXPECT_EQ(run_small(load_as(bytes)), expected) << trial;
    } catch (const ValueError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 290);
}

/// As if the checksum had been made to fit. The sanitizers judge those that run.
TEST(EngineGraph, AChangedNumberOrOperationIsRefusedOrRuns) {
  const std::string model(kSmallModel);
  const std::regex token(R"((-?\b[0-9]+\b)|"op": "[a-z_]+)");
  const std::vector<std::smatch> tokens(std::sregex_iterator(model.begin(), model.end(), token),
                                        {});
  const std::array numbers = {"0",
                              "1",
                              "2",
                              "3",
                              "5",
                              "7",
                              "16",
                              "-1",
                              "-2",
                              "-7",
                              "99",
                              "null",
                              "0.5",
                              "1e30",
                              "1099511627776",
                              "9223372036854775807",
                              "-9223372036854775808"};
  const std::array operations = {"add",
                                 "where",
                                 "tile",
                                 "gather",
                                 "scatter",
                                 "matmul",
                                 "conv_transpose",
                                 "sum",
                                 "amax",
                                 "squeeze",
                                 "unsqueeze",
                                 "expand",
                                 "triangle",
                                 "remainder",
                                 "power",
                                 "batch_norm",
                                 "adaptive_max_pool",
                                 "log_softmax",
                                 "cast",
                                 "sign",
                                 "less"};
  std::mt19937 random(4);
  int ran = 0;
  constexpr int kTrials = 600;
  for (int trial = 0; trial < kTrials; ++trial) {
    const std::smatch& chosen = tokens[random() % tokens.size()];
    const std::string text =
        chosen[1].matched ? numbers[random() % numbers.size()]
                          : detail::concat(R"("op": ")", operations[random() % operations.size()]);
    try {
      run_small(small_engine(spliced(model, chosen.position(), chosen.length(), text)));
      ++ran;
    } catch (const std::invalid_argument& fault) {
      EXPECT_STRNE(fault.what(), "");
    }
  }
  EXPECT_GT(ran, kTrials / 20);
  EXPECT_LT(ran, kTrials / 2);
}

TEST(EngineCalls, NameWhatIsWrong) {
  const Engine engine = small_engine();
  EXPECT_THAT([&] { run_small(engine, 7); },
              ThrowsMessage<ValueError>(HasSubstr("batch is at most 6")));
  EXPECT_THAT([&] { run_small(engine, 2, 10); },
              ThrowsMessage<ValueError>(HasSubstr("index was outside its axis")));
  EXPECT_EQ(run_small(engine), run_small(small_engine()));
}

TEST(EngineCalls, KeepTheirStateWhateverTheShapes) {
  const Engine engine = small_engine();
  const std::vector<double> first = run_small(engine, 1, 9);
  const std::vector<double> second = run_small(engine, 6, 0);
  // The cache comes last and reversed, so row 9 is its first.
  constexpr int kCache = 10 * 32;
  const auto row_9 = [](const std::vector<double>& values) {
    return std::vector(values.end() - kCache, values.end() - kCache + 32);
  };
  EXPECT_EQ(row_9(second), row_9(first));
  EXPECT_NE(row_9(second), row_9(run_small(small_engine(), 6, 0)));
}

}  // namespace
}  // namespace sateen::test
