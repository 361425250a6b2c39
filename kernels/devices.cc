#include "kernels/backend.h"
#include "kernels/cpu/isa.h"

namespace lockstep::kernels {

const Backend& BackendFor(Device /*device*/) { return cpu::CurrentBackend(); }

}  // namespace lockstep::kernels
