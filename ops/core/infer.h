// Checks that shape and dtype rules share.
#pragma once

#include <string_view>

#include "ops/core/op.h"

namespace lockstep {

inline void RequireFloat(const TensorType& type) {
  Require(IsFloat(type.dtype), "it needs floats, not ", type.dtype, "; use Cast");
}

inline void RequireSameDType(const TensorType& a, const TensorType& b) {
  Require(a.dtype == b.dtype, "the dtypes ", a.dtype, " and ", b.dtype, " differ; use Cast");
}

// Arithmetic takes an f32 scalar beside floats of any dtype, so that a constant is not rounded to
// 16 bits, and cannot overflow there.
inline bool IsScalarBeside(const TensorType& scalar, const TensorType& other) {
  return scalar.dtype == DType::kF32 && scalar.rank() == 0 && IsFloat(other.dtype) &&
         other.rank() > 0;
}

inline void RequireType(std::string_view what, const TensorType& type, const TensorType& wanted) {
  Require(type == wanted, what, " must be ", wanted);
}

// Any float dtype will do.
inline void RequireFloats(std::string_view what, const TensorType& type, const Shape& shape) {
  RequireFloat(type);
  RequireType(what, type, {type.dtype, shape});
}

// The length of the last axis.
inline const Dim& Width(const TensorType& type) {
  Require(type.rank() >= 1, "it needs at least one axis");
  return type.shape.back();
}

// All axes but the last, then `tail`.
inline Shape Rows(const TensorType& type, const Shape& tail = {}) {
  Width(type);
  Shape shape(type.shape.begin(), type.shape.end() - 1);
  shape.insert(shape.end(), tail.begin(), tail.end());
  return shape;
}

// The product of the lengths on one side of `axis`.
inline Dim ElementsBefore(const Shape& shape, int axis) {
  return NumElements(Shape(shape.begin(), shape.begin() + axis));
}
inline Dim ElementsAfter(const Shape& shape, int axis) {
  return NumElements(Shape(shape.begin() + axis + 1, shape.end()));
}

// Fails only if a <= b is known to be false. Named lengths are checked when a program runs.
inline bool MayBeAtMost(const Dim& a, const Dim& b) {
  const Dim room = b - a;
  return !room.is_constant() || room.value() >= 0;
}

Shape BroadcastShapes(const Shape& a, const Shape& b);

DType DTypeAttr(const Attrs& attrs, std::string_view name = "dtype");
inline Attrs::Entry DTypeEntry(DType dtype) { return {"dtype", std::string(NameOf(dtype))}; }

// Random ops take the step key as an input, and the attributes "rate", "site" and "first". The last
// is where this rank's columns or heads begin among all, and is 0 by default.
inline Attrs DropoutDefaults() { return {{"first", 0}}; }
void CheckDropout(const Operands& in, size_t step_key, const Attrs& attrs);
kernels::DropoutMask DropoutMaskOf(const kernels::Array& step_key, const Attrs& attrs,
                                   const kernels::Array& row_starts = {});

// For an input that is UnpaddedRows::starts, and a tensor of those rows' tokens.
void CheckRowStarts(const TensorType& starts, const TensorType& tokens);

// Sets those attributes, and returns the step key, which is undefined at a rate of zero.
Tensor DrawDropout(double rate, Attrs& attrs);

}  // namespace lockstep
