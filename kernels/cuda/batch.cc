#include "kernels/cuda/batch.h"

#include <algorithm>
#include <utility>

#include "kernels/cuda/runtime.h"

namespace lockstep::kernels::cuda {
namespace {

Batch* open_batch = nullptr;
bool uses_freed_memory = false;

bool RunningOpMayPass(const Batch& batch) {
  const RunningOp& op = CurrentOp();
  if (op.name.empty() || uses_freed_memory) return false;
  for (size_t i = 0; i < op.in.size(); ++i) {
    const bool written = (op.writes >> std::min<size_t>(i, 31) & 1) != 0;
    if (!batch.LetsPass(Bytes(op.in[i]), written)) return false;
  }
  return batch.LetsPass({}, false) && std::ranges::all_of(op.out, [&](const Array& y) {
           return batch.LetsPass(Bytes(y), true);
         });
}

}  // namespace

void Open(Batch& batch) {
  CurrentStream();
  open_batch = &batch;
  uses_freed_memory = false;
}

bool IsOpen(const Batch& batch) { return open_batch == &batch; }

void SendOpenBatch() {
  if (open_batch) std::exchange(open_batch, nullptr)->Send();
}

void SendOpenBatchUnlessPassed() {
  if (open_batch && !RunningOpMayPass(*open_batch)) SendOpenBatch();
}

void NoteFreed(Bytes bytes) {
  if (open_batch && !open_batch->LetsPass(bytes, true)) uses_freed_memory = true;
}

}  // namespace lockstep::kernels::cuda
