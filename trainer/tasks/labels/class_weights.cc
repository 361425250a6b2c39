#include "trainer/tasks/labels/class_weights.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/text.h"
#include "data/unicode.h"
#include "io/progress.h"
#include "ops/ops.h"

namespace lockstep::trainer {
namespace {

constexpr char kBalanced[] = "balanced";
constexpr char kWeightsInput[] = "label_weights";

}  // namespace

ClassWeights::ClassWeights(const DataFlags& flags, const std::vector<std::string>& names)
    : flag_(flags.class_weights), names_(names), weights_(names.size(), 1) {
  if (flag_.empty() || flag_ == kBalanced) return;
  const ClassNames classes(names, flags.reading);
  for (const std::string_view item : absl::StrSplit(flag_, ',')) {
    const size_t equals = item.rfind('=');
    float weight = -1;
    Require(equals != std::string_view::npos &&
                absl::SimpleAtof(item.substr(equals + 1), &weight) && weight >= 0 && weight <= 1e6,
            "--class_weights=", flag_, ": give `balanced`, or weights from 0 to 1e6, as in ",
            Shortened(names.back()), "=5");
    const std::string name(StripWhitespace(item.substr(0, equals)));
    const std::optional<int> id = classes.Find(name);
    if (!id)
      Fail("--class_weights: there is no class '", Shortened(name), "'", DidYouMean(name, names));
    weights_[*id] = weight;
  }
}

void ClassWeights::Count(const std::vector<int64_t>& counts, std::string_view what) {
  const int64_t total = std::reduce(counts.begin(), counts.end());
  const int64_t present = std::ssize(counts) - std::ranges::count(counts, 0);
  for (size_t id = 0; id < counts.size() && flag_ == kBalanced; ++id) {
    if (counts[id] > 0)
      weights_[id] = static_cast<float>(total) / static_cast<float>(present * counts[id]);
  }
  Tell(counts, total, what);
}

void ClassWeights::CountAmong(const std::vector<int64_t>& counts, int64_t rows) {
  for (size_t id = 0; id < counts.size() && flag_ == kBalanced; ++id) {
    if (counts[id] > 0 && counts[id] < rows)
      weights_[id] = static_cast<float>(rows - counts[id]) / static_cast<float>(counts[id]);
  }
  Tell(counts, rows, "rows");
}

// The largest classes, and the smallest.
void ClassWeights::Tell(const std::vector<int64_t>& counts, int64_t total,
                        std::string_view what) const {
  constexpr int64_t kShown = 12;
  std::vector<size_t> order(counts.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t id) { return counts[id]; });
  std::vector<std::string> items;
  for (const size_t id : order) {
    const double share =
        static_cast<double>(counts[id]) / static_cast<double>(std::max<int64_t>(1, total));
    items.push_back(
        absl::StrFormat("%s %d (%.3g%%%s)", Shortened(names_[id]), counts[id], 100 * share,
                        flag_.empty() ? "" : absl::StrFormat(", weight %.3g", weights_[id])));
  }
  if (std::ssize(items) > kShown) {
    items[kShown - 3] = absl::StrCat(items.size() - kShown + 1, " more");
    items.erase(items.begin() + kShown - 2, items.end() - 2);
  }
  Note(absl::StrCat("Training ", what, " by class: ", absl::StrJoin(items, ", ")));
}

void ClassWeights::AddTo(Batch& batch, const Shape& shape, const std::vector<float>& weights,
                         const std::vector<std::string>& lengths) const {
  if (!flag_.empty()) batch.feed.Add(kWeightsInput, Tensor::FromFloats(shape, weights), lengths);
}

Tensor ClassWeights::Apply(const Tensor& losses, const models::Network& model,
                           const TensorMap& inputs) {
  const auto weights = inputs.find(kWeightsInput);
  return model.training() && weights != inputs.end() ? losses * weights->second : losses;
}

}  // namespace lockstep::trainer
