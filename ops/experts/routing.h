// Chooses each token's experts, and lists the choices expert by expert. The shapes depend only on
// the count of choices, and never on what was chosen.
#pragma once

#include "ops/tensor.h"

namespace lockstep {

// A *row* is one choice: a token on its way through one expert. The rows of an expert lie together,
// in the order of their tokens. All four are i64.
struct Routes {
  Tensor choices;  // [tokens, chosen]: each token's experts, in rising order.
  Tensor places;   // [rows]: each row's place in the flattened choices.
  Tensor tokens;   // [rows]: each row's token.
  Tensor starts;   // [experts + 1]: each expert's first row, and then the count of rows.
};

// Takes the `chosen` highest of each token's `scores`, f32 [tokens, experts]. Ties go to the lower
// index.
Routes Route(const Tensor& scores, int64_t chosen);

// f32 [count, width]: the sum of each token's `rows`, in their order. It has no gradient rule.
Tensor SumRowsByToken(const Tensor& rows, const Tensor& tokens, const Dim& count);

}  // namespace lockstep
