// Fused attention: how the threads share out the heads.
#include "kernels/cpu/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/products/attention.cc"
#include "hwy/foreach_target.h"
// Compiled once for each target.
#include "kernels/cpu/products/head_task-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::cpu::HWY_NAMESPACE {
namespace {

// Calls body(sample, head) for every `step`th of the batch's heads from `first` to `end`. Heads of
// a sample share cache lines and pages, so a thread takes neighbours.
template <typename Body>
void ForHeads(const AttentionInputs& in, int64_t first, int64_t end, int64_t step,
              const Body& body) {
  const int64_t heads = in.query.extents[2];
  ParallelFor((end - first) / step, step * in.MostQueries() * in.MostKeys() * in.key.columns(),
              [&](int64_t begin, int64_t stop) {
                for (int64_t i = first + begin * step; i < first + stop * step; i += step)
                  body(i / heads, i % heads);
              });
}

// How many query heads share a key head.
int64_t GroupSize(const AttentionInputs& in) { return in.query.extents[2] / in.key.extents[2]; }

void Attention(const AttentionInputs& in, const AttentionOutputs& out) {
  if (in.query.size() == 0) return;
  const int64_t heads = in.Samples() * in.query.extents[2];
  // A group's heads share the packing of its keys, unless that would leave threads idle.
  const bool apart = heads / GroupSize(in) < int64_t{4} * ThreadCount() && in.MostQueries() >= 64;
  const int64_t step = apart ? 1 : GroupSize(in);
  ForHeads(in, 0, heads, step, [&](int64_t sample, int64_t head) HWY_ATTR {
    HeadTask(in, out.stats, sample, head, step, false).Forward(out.y);
  });
}

// Each query head has its own part of the gradients of the keys and the values, so that a model
// with few key heads still has work for every thread. A group's parts are added in the order of its
// heads.
void GroupedGrad(const AttentionInputs& in, const AttentionOutputs& out, const Array& dy,
                 const AttentionGradients& grads) {
  constexpr int64_t kFloatsAtOnce = 2 << 20;
  const int64_t heads = in.query.extents[2];
  const int64_t group = GroupSize(in);
  const int64_t width = in.key.columns();
  const int64_t row = RowLength(in.query);
  const int64_t part = RoundUp(in.MostKeys() + 1, kSquare) * row;
  const int64_t all = in.Samples() * heads;
  const int64_t wave = std::min(
      all, RoundUp(std::max(int64_t{4} * ThreadCount(), kFloatsAtOnce / (2 * part)), group));
  float* const memory = SharedMemory(2 * wave * part);
  for (int64_t first = 0; first < all; first += wave) {
    const int64_t end = std::min(all, first + wave);
    const auto parts_of = [&](int64_t sample, int64_t head) {
      float* const keys = memory + 2 * (sample * heads + head - first) * part;
      return std::array{keys, keys + part};
    };
    ForHeads(in, first, end, 1, [&](int64_t sample, int64_t head) HWY_ATTR {
      HeadTask(in, out.stats, sample, head, 1, true).Backward(dy, grads, parts_of(sample, head));
    });
    ForHeads(in, first, end, group, [&](int64_t sample, int64_t head) HWY_ATTR {
      const TokenSpan keys = TokensOf(in.key, in.key_samples, sample);
      for (const int side : {0, 1}) {
        float* const sum = parts_of(sample, head)[side];
        for (int64_t i = 1; i < group; ++i)
          AddRow(parts_of(sample, head + i)[side], keys.length * row, sum);
        for (int64_t j = 0; j < keys.length; ++j) {
          Write(sum + j * row, width, side == 0 ? grads.key : grads.value,
                ((keys.start + j) * heads + head) / group * width);
        }
      }
    });
  }
}

void AttentionGrad(const AttentionInputs& in, const AttentionOutputs& out, const Array& dy,
                   const AttentionGradients& grads) {
  if (in.key.columns() * in.query.extents[2] == 0) return;
  if (GroupSize(in) > 1) return GroupedGrad(in, out, dy, grads);
  ForHeads(in, 0, in.Samples() * in.query.extents[2], 1,
           [&](int64_t sample, int64_t head)
               HWY_ATTR { HeadTask(in, out.stats, sample, head, 1, true).Backward(dy, grads); });
}

void Install(Backend& backend) {
  backend.attention = Attention;
  backend.attention_grad = AttentionGrad;
}

}  // namespace
}  // namespace lockstep::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels::cpu {
HWY_EXPORT(Install);
void InstallAttention(Backend& backend) { HWY_DYNAMIC_DISPATCH(Install)(backend); }
}  // namespace lockstep::kernels::cpu
#endif
