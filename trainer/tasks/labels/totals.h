// The row of totals that a spreadsheet has below its data.
#pragma once

#include "data/files/rows.h"

namespace lockstep::trainer {

// True if a cell is a word that such a row begins with.
bool SaysTotal(const Row& row);

// Refuses a row for which SaysTotal holds, if its label is the sum of all earlier labels.
class TotalsCheck {
 public:
  void Add(const Row& row, double label);

 private:
  double sum_ = 0;
  int64_t rows_ = 0;
};

}  // namespace lockstep::trainer
