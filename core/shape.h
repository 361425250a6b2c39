// Shapes and tensor types.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/dim.h"
#include "core/dtype.h"

namespace lockstep {

// Lengths that may be named. Tensors are dense and row-major.
using Shape = std::vector<Dim>;

// Lengths that are all known.
using Extents = std::vector<int64_t>;

Dim NumElements(const Shape& shape);
int64_t NumElements(const Extents& extents);

// Throws if a length is negative, or needs a name that `values` lacks.
Extents Evaluate(const Shape& shape, const DimValues& values = {});

inline Shape ToShape(const Extents& extents) { return {extents.begin(), extents.end()}; }

// As in "[batch,768]".
std::string ToString(const Shape& shape);

struct TensorType {
  DType dtype = DType::kF32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }

  // Throws for a named length.
  int64_t bytes() const { return (NumElements(shape) * SizeOf(dtype)).value(); }

  bool operator==(const TensorType&) const = default;

  template <typename Sink>
  friend void AbslStringify(Sink& sink, const TensorType& type) {
    sink.Append(NameOf(type.dtype));
    sink.Append(ToString(type.shape));
  }
};

}  // namespace lockstep
