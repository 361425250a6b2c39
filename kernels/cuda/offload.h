// Moves offloaded state between pinned memory and the GPU, beside the updates that use it.
//
// Pieces go through two rings of device memory, each with a stream of its own. So the next pieces
// arrive, and the last ones leave, while one is updated. Any other work may touch the pinned memory
// itself, and so waits for all of that.
#pragma once

#include <cuda_runtime_api.h>

#include "core/scoped.h"
#include "kernels/backend.h"

namespace lockstep::kernels::cuda {

void Fetch(const Array& offloaded, int64_t start, const Array& piece);
void Store(const Array& piece, int64_t start, const Array& offloaded);

// While the result lives, what the thread queues is part of an update, and does not wait.
ScopedValue<bool> InUpdate();

// Before any work is queued on `stream`. The caller holds GpuMutex.
void FinishTransfers(cudaStream_t stream);

}  // namespace lockstep::kernels::cuda
