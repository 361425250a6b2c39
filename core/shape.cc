#include "core/shape.h"

#include "absl/strings/str_join.h"
#include "core/error.h"

namespace lockstep {

Dim NumElements(const Shape& shape) {
  Dim count = 1;
  for (const Dim& dim : shape) count = count * dim;
  return count;
}

int64_t NumElements(const Extents& extents) {
  int64_t count = 1;
  for (const int64_t extent : extents) count *= extent;
  return count;
}

Extents Evaluate(const Shape& shape, const DimValues& values) {
  Extents extents;
  extents.reserve(shape.size());
  for (const Dim& dim : shape) {
    extents.push_back(dim.Evaluate(values));
    if (extents.back() < 0) Fail("the shape ", ToString(shape), " has a negative length");
  }
  return extents;
}

std::string ToString(const Shape& shape) {
  return absl::StrCat("[", absl::StrJoin(shape, ","), "]");
}

}  // namespace lockstep
