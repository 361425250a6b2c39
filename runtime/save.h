// The former path of serving/save.h, kept so that older code compiles.
#pragma once

#include "serving/save.h"  // IWYU pragma: export
