// The version that `lockstep --version` and model cards give. Stored formats have their own.
#pragma once

namespace lockstep {

inline constexpr char kVersion[] = "0.2.0";

}  // namespace lockstep
