// The table of the mesh's axes. A new axis is a member of Axis, a degree in MeshOptions and a row
// here.
#pragma once

#include <string_view>

#include "distributed/mesh.h"

namespace lockstep::distributed {

struct AxisRow {
  Axis axis;
  std::string_view name;  // Stored programs name axes by this.
  Axis within;            // The axis whose ranks it divides.

  // Null for an axis that takes all that the rows before it leave of `within`.
  int MeshOptions::* degree = nullptr;
  bool zero_takes_all = false;  // Whether a degree of zero does so too.
};

// Axes within the same one go from the nearest ranks to the most distant, and end with one that has
// no degree. Rows after that divide the same ranks in another way.
inline constexpr AxisRow kAxisRows[kAxes] = {
    {Axis::kWorld, "world", Axis::kWorld},
    {Axis::kTensor, "tensor", Axis::kWorld, &MeshOptions::tensor_degree},
    {Axis::kContext, "context", Axis::kWorld, &MeshOptions::context_degree},
    {Axis::kPipeline, "pipeline", Axis::kWorld, &MeshOptions::pipeline_degree},
    {Axis::kData, "data", Axis::kWorld},
    {Axis::kSharding, "sharding", Axis::kData, &MeshOptions::sharding_degree, true},
    {Axis::kReplica, "replica", Axis::kData},
    {Axis::kExpert, "expert", Axis::kData, &MeshOptions::expert_degree},
    {Axis::kExpertReplica, "expert_replica", Axis::kData},
};

std::string_view AxisName(Axis axis);

// Throws if there is none.
Axis AxisNamed(std::string_view name);

}  // namespace lockstep::distributed
