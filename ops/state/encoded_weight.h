// A frozen matrix whose memory holds 16-bit floats or quantized codes.
//
// It keeps its type, so models, placement rules and autocast treat it as any weight. Autocast only
// takes a view in another dtype, to which the values are then rounded as they are read. Last of
// all, Apply puts the stored form in its place. That is a plain tensor, and the only one that
// tapes, programs, ZeRO and the planner see.
#pragma once

#include "kernels/encoding.h"
#include "ops/tensor.h"

namespace lockstep {

struct EncodedForm {
  TensorType stored;
  kernels::Coding coding;
  bool transposed = false;  // Codes lie as [outputs, inputs], whatever the weight's layout.
};

// These two encode a frozen f32 matrix that no layout has taken yet. If its values have an Origin,
// they are read when it is first used.
//
// With `must_be_exact`, that reading throws if `dtype` would round one.
void HoldAsFloats(const Tensor& weight, DType dtype, bool must_be_exact);
void HoldQuantized(const Tensor& weight, kernels::WeightEncoding encoding, int input_axis);

// The dtype of the file that the weight is still to be read from, and otherwise its own.
DType ExactDType(const Tensor& weight);

// The form of the weight that `tensor` is, or is a view of. Null if that is not encoded.
const EncodedForm* FormOf(const Tensor& tensor);

// True if its memory does not hold elements of its dtype.
bool NeedsDecoding(const Tensor& tensor);

// The view of an encoded weight that has its memory's type, and any other tensor itself.
Tensor Stored(const Tensor& tensor);

// A copy on the host of the values of an encoded weight that this rank holds.
std::vector<std::byte> DecodedBytes(const Tensor& weight);

// Throws for an encoded weight.
void RequireWritable(const Tensor& tensor);

}  // namespace lockstep
