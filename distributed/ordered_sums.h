// Sums that add the ranks' terms in the order of the ranks, wherever those run. Each waits until it
// is done.
#pragma once

#include <string>
#include <vector>

#include "distributed/communicator.h"

namespace lockstep::distributed {

// Whether each addition makes a subnormal result zero, as those in a CPU's bf16 products do.
enum class Subnormals : uint8_t { kKept, kFlushed };

// Over the tensor axis, in fp32. Each rank adds up one piece, and the pieces are gathered.
void SumOverTensorRanks(Span term, Span sum, const std::string& name, Subnormals subnormals);

// The first half of that. Rank r gets the r-th piece of the sum, with zeros past the sum's end.
void SumOwnPieceOverTensorRanks(Span term, Span piece, const std::string& name,
                                Subnormals subnormals);

// Among a few ranks of the pipeline axis: each of `holders` ends with the sum of the `sources`'
// values. Both are sorted, and a source is a holder.
void SumAmong(Span values, const std::vector<int>& sources, const std::vector<int>& holders,
              const std::string& name);

}  // namespace lockstep::distributed
