// The ops that read an encoded weight's stored form (ops/state/encoded_weight.h).
#pragma once

#include "kernels/encoding.h"
#include "ops/core/op.h"

namespace lockstep {

// Throws if there is none.
kernels::WeightEncoding EncodingNamed(std::string_view name);

// For Apply, when some input needs decoding.
Tensors ApplyToEncoded(const OpDef& op, Tensors inputs, const Attrs& attrs);

// The `on_encoded` of these two ops.
Tensor LinearOnEncoded(const Tensors& inputs, const Attrs& attrs);
Tensor EmbeddingOnEncoded(const Tensors& inputs, const Attrs& attrs);

}  // namespace lockstep
