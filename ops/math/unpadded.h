// Batches without padding. Their rows lie end to end, as a batch of one: [1, tokens, ...]. Most ops
// treat each token alone, and need not know. Attention and dropout do.
#pragma once

#include "core/scoped.h"
#include "ops/core/runtime.h"
#include "ops/ops.h"
#include "ops/placement/token_runs.h"

namespace lockstep {

struct UnpaddedRows {
  explicit operator bool() const { return starts.defined(); }

  Tensor starts;    // i64 [batch]: each row's first token. Undefined for a padded batch.
  Dim longest;      // The length that padding would give all rows.
  SharedRuns runs;  // Set if this rank has only a run of the tokens. `starts` are among all.
};

// Attention within each row, with the values and the dropout mask of the padded batch. A relative
// bias is that batch's too. There is no key mask. Both sides are runs, or neither.
Tensor UnpaddedAttention(const Tensor& query, const Tensor& key, const Tensor& value,
                         const AttentionOptions& options, const UnpaddedRows& query_rows,
                         const UnpaddedRows& key_rows);

// Dropout inside takes tensors of these rows, and draws the mask that the padded batch would get.
class [[nodiscard]] UnpaddedScope {
 public:
  explicit UnpaddedScope(const UnpaddedRows& rows)
      : starts_(Context().row_starts, rows.starts), runs_(rows.runs) {}

 private:
  ScopedValue<Tensor> starts_;
  TokenRunScope runs_;
};

}  // namespace lockstep
