// A tensor rank's part of a quantized weight. It has the whole weight's codes and scales, so the
// layout changes no value. Where a cut goes through a group, the groups become smaller.
#pragma once

#include <vector>

#include "ops/state/encoded_weight.h"
#include "ops/state/weight_placement.h"

namespace lockstep {

class QuantizedPart {
 public:
  QuantizedPart(const EncodedForm& whole, const Division& division, int rank);

  const EncodedForm& form() const { return form_; }
  void Copy(void* whole_words, void* part_words) const;

 private:
  kernels::Coding whole_;
  EncodedForm form_;
  std::vector<int64_t> starts_;  // Of the part's runs of values, in the whole.
  int64_t run_ = 0;              // Their length.
};

}  // namespace lockstep
