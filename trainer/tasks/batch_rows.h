// Lays out a batch's rows of tokens: end to end, or each padded to the longest.
#pragma once

#include "models/transformer/token_places.h"
#include "trainer/tasks/token_rows.h"

namespace lockstep::trainer {

// The rows of one stack. An empty row takes the place of one token.
class BatchRows {
 public:
  // Adds the stack's "input_ids" to `batch`, and without padding, its TokenPlaces.
  BatchRows(Batch& batch, const std::vector<Ids>& ids, bool padded,
            StackNames names = FirstStack());

  // Adds a value for each token. `filler` stands in where a row has none.
  void Add(const std::string& name, const std::vector<Ids>& rows, int64_t filler) const;

  // For an encoder: adds "attention_mask", if there is padding to hide.
  void AddMask() const;

  // Adds the "labels" that count, and their "label_positions", for Network::Score.
  void AddCountedLabels(const std::vector<Ids>& labels) const;

  // Those, or with padding, "labels" for all positions. Counts them as the loss term "tokens".
  void AddLabels(const std::vector<Ids>& labels) const;

 private:
  Batch& batch_;
  bool padded_;
  StackNames names_;
  int64_t width_;                 // Of the longest row.
  std::vector<int64_t> sizes_;    // Of each row.
  std::vector<int64_t> lengths_;  // Those, with any padding.
  std::vector<int64_t> starts_;   // Of each row in the flattened batch, and then its end.
};

}  // namespace lockstep::trainer
