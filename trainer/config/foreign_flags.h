// Flags of Transformers and TRL that Lockstep lacks, for which the nearest name would mislead.
#pragma once

#include <string_view>

namespace lockstep::trainer {

// What to do in place of giving the flag `name`. Empty if it is none of those.
std::string_view AdviceOnForeignFlag(std::string_view name);

}  // namespace lockstep::trainer
