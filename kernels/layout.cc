#include <algorithm>

#include "kernels/backend.h"

namespace lockstep::kernels {

Layout DenseLayout(const Extents& extents) {
  Layout layout{0, Extents(extents.size())};
  int64_t stride = 1;
  for (size_t axis = extents.size(); axis-- > 0;) {
    layout.strides[axis] = stride;
    stride *= extents[axis];
  }
  return layout;
}

Layout BroadcastLayout(const Extents& from, const Extents& to) {
  Layout layout = DenseLayout(from);
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] == 1) layout.strides[axis] = 0;
  }
  layout.strides.insert(layout.strides.begin(), to.size() - from.size(), 0);
  return layout;
}

void MergeAxes(Extents& extents, std::span<Layout> layouts) {
  size_t kept = 0;
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    const int64_t extent = extents[axis];
    if (extent == 1) continue;
    const bool joins = kept > 0 && std::ranges::all_of(layouts, [&](const Layout& layout) {
                         return layout.strides[kept - 1] == layout.strides[axis] * extent;
                       });
    if (!joins) extents[kept++] = 1;
    extents[kept - 1] *= extent;
    for (Layout& layout : layouts) layout.strides[kept - 1] = layout.strides[axis];
  }
  extents.resize(kept);
  for (Layout& layout : layouts) layout.strides.resize(kept);
  if (kept > 0) return;
  extents = {1};
  for (Layout& layout : layouts) layout.strides = {0};
}

}  // namespace lockstep::kernels
