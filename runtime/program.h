// The former path of serving/program.h, kept so that older code compiles.
#pragma once

#include "serving/program.h"  // IWYU pragma: export
