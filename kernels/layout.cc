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

}  // namespace lockstep::kernels
