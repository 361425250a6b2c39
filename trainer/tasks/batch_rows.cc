#include "trainer/tasks/batch_rows.h"

#include <algorithm>

namespace lockstep::trainer {

BatchRows::BatchRows(Batch& batch, const std::vector<Ids>& ids, bool padded, StackNames names)
    : batch_(batch), padded_(padded), names_(std::move(names)), width_(WidthOf(ids)), starts_{0} {
  for (const Ids& row : ids) {
    sizes_.push_back(std::ssize(row));
    lengths_.push_back(padded ? width_ : std::max<int64_t>(1, std::ssize(row)));
    starts_.push_back(starts_.back() + lengths_.back());
    batch.tokens += std::ssize(row);
  }
  Add(names_.prefix + "input_ids", ids, 0);
  if (!padded) batch.feed.AddPlaces(names_, lengths_);
}

void BatchRows::Add(const std::string& name, const std::vector<Ids>& rows, int64_t filler) const {
  if (padded_) return batch_.feed.AddPadded(name, rows, width_, filler, names_.longest);
  batch_.feed.AddEndToEnd(name, rows, lengths_, filler, names_.tokens);
}

void BatchRows::AddMask() const {
  if (padded_) batch_.feed.AddMask("attention_mask", sizes_, width_, names_.longest);
}

void BatchRows::AddCountedLabels(const std::vector<Ids>& labels) const {
  std::vector<int64_t> positions;
  std::vector<int64_t> counted;
  for (size_t row = 0; row < labels.size(); ++row) {
    for (int64_t at = 0; at < std::ssize(labels[row]); ++at) {
      if (labels[row][at] == kIgnoreLabel) continue;
      positions.push_back(starts_[row] + at);
      counted.push_back(labels[row][at]);
    }
  }
  const Shape shape = {std::ssize(counted)};
  batch_.feed.Add("label_positions", Tensor::FromInts(shape, positions), {"labels"});
  batch_.feed.Add("labels", Tensor::FromInts(shape, counted), {"labels"});
}

void BatchRows::AddLabels(const std::vector<Ids>& labels) const {
  padded_ ? Add("labels", labels, kIgnoreLabel) : AddCountedLabels(labels);
  batch_.counts["tokens"] = CountLabels(labels);
}

}  // namespace lockstep::trainer
