// Where a command keeps what it can make again.
#pragma once

#include <string>

#include "trainer/config/flag_groups.h"

namespace lockstep::trainer {

// --cache_dir, or the user's cache.
std::string CacheFolder(const DataFlags& data);

}  // namespace lockstep::trainer
