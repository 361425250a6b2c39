// A spec's own columns and loss. An Example has each column's size in `word_starts`, the integers
// in `ids` and the floats in `value`. It counts if it has any `labels`.
#include <algorithm>
#include <cmath>

#include "absl/strings/numbers.h"
#include "core/text.h"
#include "ops/ops.h"
#include "ops/placement/redistribute.h"
#include "trainer/loop/runner.h"
#include "trainer/spec.h"
#include "trainer/tasks/id_limits.h"
#include "trainer/tasks/tasks.h"

namespace lockstep::trainer {
namespace {

struct Column {
  std::string name;
  TensorType type;
  bool is_target;
  std::optional<std::string> length;  // The name of its first, if that is open.
  int64_t row;                        // Its elements, or if the length is open, those at one place.
};

void AppendNumbers(const Json& value, std::vector<double>& numbers) {
  if (value.Is<Json::Array>()) {
    for (const Json& item : value.AsArray()) AppendNumbers(item, numbers);
  } else if (!value.Is<std::string>()) {
    numbers.push_back(value.AsDouble());
  } else if (value.AsString().find('[') != std::string::npos) {
    AppendNumbers(Json::Parse(value.AsString()), numbers);
  } else if (!absl::SimpleAtod(value.AsString(), &numbers.emplace_back())) {
    Fail("'", Shortened(value.AsString()),
         "' is not a number; write one with a point and no separators, or a list in brackets");
  }
}

template <typename T>
Json Nested(std::span<const T> values, std::span<const int64_t> extents) {
  if (extents.empty()) return values[0];
  Json::Array list;
  for (int64_t i = 0; i < extents[0]; ++i)
    list.push_back(
        Nested(values.subspan(i * values.size() / extents[0], values.size() / extents[0]),
               extents.subspan(1)));
  return list;
}

class NoScorer final : public Scorer {
  void Add(const std::vector<Example>& /*examples*/, const Batch& /*batch*/,
           const TensorMap& /*outputs*/, Tally& /*tally*/) const override {}
  void Finish(const Tally& /*tally*/, Json& /*metrics*/) const override {}
};

class OwnColumns final : public Task {
 public:
  explicit OwnColumns(const TaskContext& context) : Task(context) {
    for (const InputTypes* types : {&spec_.inputs, &spec_.targets}) {
      for (const auto& [name, type] : *types) {
        WithContext("the spec's column '" + name + "'", [&] {
          const std::optional<std::string> length =
              type.rank() > 0 ? type.shape[0].name() : std::nullopt;
          const int64_t row =
              NumElements(Shape(type.shape.begin() + length.has_value(), type.shape.end())).value();
          Require((type.dtype == DType::kF32 || type.dtype == DType::kI64) && row > 0,
                  "it must hold some f32 or i64");
          Require(name != kCounted && length != "batch" &&
                      std::ranges::count(columns_, name, &Column::name) == 0,
                  "its name, or that of its length, is taken");
          columns_.push_back({name, type, types == &spec_.targets, length, row});
        });
      }
    }
    Require(spec_.labels.empty() || (spec_.targets.contains(spec_.labels) &&
                                     spec_.targets.at(spec_.labels).dtype == DType::kI64),
            "the spec's `labels` must name an i64 target");
    if (flags().reading >= Reading::kStrict) id_limits_ = IdLimitsOf(*this, context);
  }

  models::Head head() const override { return models::Head::kOwn; }

  Json ReadingKey() const override {
    Json key;
    for (const Column& column : columns_)
      key.Append(absl::StrCat(column.name, column.type, column.is_target));
    for (const auto& [name, limit] : id_limits_) key.Append(absl::StrCat(name, ":", limit.count));
    return key;
  }

  int64_t Read(DataFile& file, Split split, const ExampleSink& add) const override {
    const auto is_read = [&](const Column& column) {
      return !column.is_target || split != Split::kTest;
    };
    RowFormat format;
    for (const Column& column : columns_) {
      if (is_read(column)) format.columns.push_back(column.name);
    }
    file.ReadRows(format, [&](const Row& row) {
      Example example;
      DimValues lengths;
      for (const Column& column : columns_) {
        std::vector<double> numbers;
        if (is_read(column)) {
          const Json& value = row.Get(column.name);
          WithContext(column.name, [&] {
            AppendNumbers(value, numbers);
            CheckSize(column, std::ssize(numbers), lengths);
            CheckIds(column, numbers);
          });
        }
        WithContext(column.name, [&] { Append(column, numbers, example); });
      }
      if (split != Split::kTest) example.labels = {1};
      add(example);
    });
    return 0;
  }

  Json Show(const Example& example, uint64_t key) const override {
    const Batch batch = Collate({example}, {&key, 1});
    Json shown;
    for (const Column& column : columns_) {
      const Tensor& cell = batch.feed.tensors.at(column.name);
      const std::vector<int64_t> extents = Evaluate(cell.shape());
      shown.Set(column.name, column.type.dtype == DType::kI64
                                 ? Nested<int64_t>(cell.ToInts(), std::span(extents).subspan(1))
                                 : Nested<float>(cell.ToFloats(), std::span(extents).subspan(1)));
    }
    return shown;
  }

  // Zeros could make the gradient NaN, which no mask removes.
  Example Filler(const Example& real) const override {
    Example filler = real;
    filler.labels.clear();
    return filler;
  }

  Example Longest() const override {
    Example example;
    for (const Column& column : columns_)
      Append(column, std::vector<double>(column.row * (column.length ? context().max_length : 1)),
             example);
    return example;
  }

  Batch Collate(const std::vector<Example>& examples,
                std::span<const uint64_t> /*keys*/) const override {
    // By column, and then by example.
    std::vector<std::vector<std::vector<double>>> cells(columns_.size());
    std::map<std::string, std::vector<int64_t>> lengths;
    std::vector<float> counted;
    for (const Example& example : examples) {
      auto ints = example.ids.begin();
      auto floats = example.value.begin();
      for (size_t i = 0; i < columns_.size(); ++i) {
        const Column& column = columns_[i];
        const int64_t size = example.word_starts.empty() ? 0 : example.word_starts[i];
        const auto take = [&](auto& next) {
          cells[i].emplace_back(next, next + size);
          next += size;
        };
        column.type.dtype == DType::kI64 ? take(ints) : take(floats);
        if (column.is_target && column.name == spec_.labels && example.labels.empty())
          cells[i].back().clear();
        if (!column.length) continue;
        std::vector<int64_t>& sizes = lengths[*column.length];
        sizes.resize(counted.size() + 1);
        sizes.back() = std::max(sizes.back(), size / column.row);
      }
      counted.push_back(example.labels.empty() ? 0 : 1);
    }
    Batch batch{.tokens = std::ranges::count(counted, 1)};
    batch.counts[kTerm] = batch.tokens;
    batch.feed.Add(kCounted, Tensor::FromFloats({std::ssize(counted)}, counted), {"batch"});
    DimValues widths;
    for (const auto& [name, sizes] : lengths) {
      batch.feed.AddMask(name + "_mask", sizes,
                         widths[name] = std::max<int64_t>(1, std::ranges::max(sizes)), name);
    }
    for (size_t i = 0; i < columns_.size(); ++i) AddColumn(columns_[i], cells[i], widths, batch);
    return batch;
  }

  TensorMap Forward(const models::Network& model, const TensorMap& inputs) const override {
    TensorMap visible = inputs;
    std::erase_if(visible, [&](const auto& input) {
      return spec_.targets.contains(input.first) || input.first == kCounted;
    });
    const TensorMap given = model.Forward(visible);
    const Tensor counts = spec_.labels.empty() ? Greater(inputs.at(kCounted), 0)
                                               : NotEqual(inputs.at(spec_.labels), kIgnoreLabel);
    TensorMap outputs = {{absl::StrCat(kLossPrefix, kTerm),
                          Where(counts, OwnLoss(given, inputs, counts.shape()), 0)}};
    if (model.training()) return outputs;
    for (const auto& [name, output] : given) {
      Require(!name.starts_with(kLossPrefix), "the model's output '", name,
              "' has a name that is taken");
      outputs[name] = Replicate(output);
    }
    return outputs;
  }

  std::unique_ptr<Scorer> MakeScorer(Writer& /*writer*/) const override {
    return std::make_unique<NoScorer>();
  }

  Json::Array Predict(const std::vector<Example>& examples, const Batch& batch, Runner& forward,
                      Writer& /*writer*/) const override {
    Json::Array lines(examples.size(), Json::Object());
    for (const auto& [name, output] : forward.Run(batch.feed)) {
      if (name.starts_with(kLossPrefix)) continue;
      Require(output.rank() > 0 && output.dim(0) == std::ssize(lines), "the model's output '", name,
              "' has no row for each sample");
      const Json rows = Nested<float>(output.ToFloats(), Evaluate(output.shape()));
      for (size_t i = 0; i < lines.size(); ++i) lines[i].Set(name, rows.AsArray()[i]);
    }
    return lines;
  }

 private:
  static constexpr char kTerm[] = "own";
  static constexpr char kCounted[] = "counted";

  static void CheckSize(const Column& column, int64_t size, DimValues& lengths) {
    Require(column.length ? size > 0 && size % column.row == 0 : size == column.row, "its ", size,
            " values do not make ", column.type);
    if (!column.length) return;
    const int64_t earlier = lengths.try_emplace(*column.length, size / column.row).first->second;
    Require(earlier == size / column.row, "its '", *column.length, "' is ", size / column.row,
            ", and another column's is ", earlier);
  }

  void CheckIds(const Column& column, const std::vector<double>& ids) const {
    const auto found = id_limits_.find(column.name);
    if (found == id_limits_.end()) return;
    const auto [count, may_be_ignored] = found->second;
    for (const double id : ids) {
      Require(
          (id >= 0 && id < static_cast<double>(count)) || (may_be_ignored && id == kIgnoreLabel),
          id, " is out of range: the model takes 0 to ", count - 1);
    }
  }

  static void Append(const Column& column, const std::vector<double>& numbers, Example& example) {
    example.word_starts.push_back(static_cast<int32_t>(numbers.size()));
    for (const double number : numbers) {
      if (column.type.dtype == DType::kF32) {
        Require(std::isfinite(example.value.emplace_back(static_cast<float>(number))), number,
                " is not a finite f32");
      } else {
        Require(number == std::trunc(number) && std::abs(number) <= INT32_MAX, number,
                " is not a whole number below 2^31");
        example.ids.push_back(static_cast<int32_t>(number));
      }
    }
  }

  void AddColumn(const Column& column, const std::vector<std::vector<double>>& cells,
                 const DimValues& widths, Batch& batch) const {
    Shape shape = ToShape(Evaluate(column.type.shape, widths));
    const int64_t each = NumElements(shape).value();
    shape.insert(shape.begin(), std::ssize(cells));
    const bool ints = column.type.dtype == DType::kI64;
    std::vector<double> values(cells.size() * each, ints && column.is_target ? kIgnoreLabel : 0);
    for (int64_t i = 0; i < std::ssize(cells); ++i)
      std::ranges::copy(cells[i], values.begin() + i * each);
    if (column.name == spec_.labels)
      batch.counts[kTerm] = std::ssize(values) - std::ranges::count(values, kIgnoreLabel);
    using Names = std::vector<std::string>;
    const Names lengths = column.length ? Names{"batch", *column.length} : Names{"batch"};
    batch.feed.Add(column.name,
                   ints ? Tensor::FromInts(shape, {values.begin(), values.end()})
                        : Tensor::FromFloats(shape, {values.begin(), values.end()}),
                   lengths);
  }

  const TrainerSpec& spec_ = context().spec;
  std::vector<Column> columns_;
  std::map<std::string, IdLimit> id_limits_;
};

}  // namespace

std::unique_ptr<Task> MakeOwnColumns(const TaskContext& context) {
  return std::make_unique<OwnColumns>(context);
}

}  // namespace lockstep::trainer
