// Layer norm and RMS norm, alone or after the sum with the residual stream.
// `stats` holds each row's mean and reciprocal deviation.
#include <cmath>
#include <optional>

#include "kernels/cpu/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/norm.cc"
#include "hwy/foreach_target.h"
// Compiled once for each target.
#include "kernels/cpu/dropout-inl.h"
#include "kernels/cpu/reduce-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::cpu::HWY_NAMESPACE {
namespace {

// Writes a norm's result a row at a time. `scratch` has room for three rows.
class NormWriter {
 public:
  NormWriter(const NormInputs& norm, const Array& y, const Array& stats, float* scratch)
      : norm_(norm),
        y_(y),
        stats_(stats.as<float>()),
        n_(y.columns()),
        scratch_(scratch),
        weight_(Read(norm.weight, 0, n_, scratch + n_)),
        bias_(norm.bias ? Read(norm.bias, 0, n_, scratch + 2 * n_) : nullptr) {}

  void Row(const Array& x, int64_t row) const {
    const int64_t n = n_;
    const auto count = static_cast<float>(n);
    const float* const w = weight_;
    const float* const b = bias_;
    const float* in = Read(x, row * n, n, scratch_);
    const float mean =
        norm_.centered ? SumBlocks(n, [&](auto block) HWY_ATTR { return block.Load(in); }) / count
                       : 0;
    const float squares = SumBlocks(n, [&](auto block) HWY_ATTR {
      const V offset = block.Load(in) - Splat(mean);
      return offset * offset;
    });
    const float scale = 1 / std::sqrt(squares / count + norm_.epsilon);
    float* out = Target(y_, row * n, scratch_);
    ForBlocks(n, [&](auto block) HWY_ATTR {
      const V unit = (block.Load(in) - Splat(mean)) * Splat(scale);
      block.Store(b ? hn::MulAdd(unit, block.Load(w), block.Load(b)) : unit * block.Load(w), out);
    });
    Write(out, n, y_, row * n);
    stats_[2 * row] = mean;
    stats_[2 * row + 1] = scale;
  }

 private:
  const NormInputs& norm_;
  const Array& y_;
  float* const stats_;
  const int64_t n_;
  float* const scratch_;
  const float* const weight_;
  const float* const bias_;
};

void Norm(const Array& x, const NormInputs& norm, const Array& y, const Array& stats) {
  ParallelFor(x.rows(), x.columns(), [&](int64_t begin, int64_t end) HWY_ATTR {
    const NormWriter writer(norm, y, stats, Workspace(3 * x.columns())[0]);
    for (int64_t row = begin; row < end; ++row) writer.Row(x, row);
  });
}

void ResidualAdd(const Array& x, const DropoutMask& mask, const Array& residual, const Array& sum,
                 const NormInputs& norm, const Array& y, const Array& stats) {
  const int64_t n = x.columns();
  ParallelFor(x.rows(), n, [&](int64_t begin, int64_t end) HWY_ATTR {
    const auto memory = Workspace(n, n, 3 * n);
    float* const term = memory[0];
    float* const other = memory[1];
    const Array narrow{other, x.dtype};
    const auto writer = y ? std::optional(NormWriter(norm, y, stats, memory[2])) : std::nullopt;
    ForDroppedRows(x, mask, begin, end,
                   [&](int64_t row, const SampleDropout& dropout, int64_t place) HWY_ATTR {
                     const float* in = Read(x, row * n, n, term);
                     if (mask.rate != 0) {
                       dropout.Apply(place, std::exchange(in, term), n, term, mask.first);
                       if (x.dtype != DType::kF32) {
                         Write(term, n, narrow, 0);
                         CopyToFloats(narrow, 0, n, term);
                       }
                     }
                     const float* stream = Read(residual, row * n, n, other);
                     float* out = Target(sum, row * n, term);
                     ForBlocks(n, [&](auto block) HWY_ATTR {
                       block.Store(block.Load(stream) + block.Load(in), out);
                     });
                     Write(out, n, sum, row * n);
                     if (writer) writer->Row(sum, row);
                   });
  });
}

void NormInputGrad(const Array& dy, const Array& x, const Array& weight, const Array& stats,
                   bool centered, const Array& addend, const Array& dx) {
  const int64_t n = x.columns();
  const auto count = static_cast<float>(n);
  ParallelFor(x.rows(), n, [&](int64_t begin, int64_t end) HWY_ATTR {
    const auto [x_scratch, dy_scratch, weight_scratch] = Workspace(n, n, n);
    const float* w = Read(weight, 0, n, weight_scratch);
    for (int64_t row = begin; row < end; ++row) {
      const float* in = Read(x, row * n, n, x_scratch);
      const float* upstream = Read(dy, row * n, n, dy_scratch);
      const V mean = Splat(stats.as<float>()[2 * row]);
      const V scale = Splat(stats.as<float>()[2 * row + 1]);
      const auto unit = [&](auto block) HWY_ATTR { return (block.Load(in) - mean) * scale; };
      const auto dunit = [&](auto block) HWY_ATTR { return block.Load(upstream) * block.Load(w); };
      const V shift = Splat(centered ? SumBlocks(n, dunit) / count : 0);
      const V along = Splat(
          SumBlocks(n, [&](auto block) HWY_ATTR { return dunit(block) * unit(block); }) / count);
      float* out = Target(dx, row * n, x_scratch);
      ForBlocks(n, [&](auto block) HWY_ATTR {
        block.Store(hn::NegMulAdd(unit(block), along, dunit(block) - shift) * scale, out);
      });
      if (addend) AddRow(Read(addend, row * n, n, dy_scratch), n, out);
      Write(out, n, dx, row * n);
    }
  });
}

void NormWeightGrad(const Array& dy, const Array& x, const Array& stats, const Array& dweight) {
  const int64_t columns = x.columns();
  const int64_t groups = dweight.rows();
  if (groups == 0) return;
  const auto add = [&](int64_t group, int64_t i, int64_t column, int64_t n, float* sum) HWY_ATTR {
    const int64_t row = i * groups + group;
    float scratch[2][kRun];
    const float* in = Read(x, row * columns + column, n, scratch[0]);
    const float* upstream = Read(dy, row * columns + column, n, scratch[1]);
    const V mean = Splat(stats.as<float>()[2 * row]);
    const V scale = Splat(stats.as<float>()[2 * row + 1]);
    ForBlocks(n, [&](auto block) HWY_ATTR {
      const V unit = (block.Load(in) - mean) * scale;
      block.Store(hn::MulAdd(unit, block.Load(upstream), block.Load(sum)), sum);
    });
  };
  FoldColumns(groups, x.rows() / groups, columns, 0, dweight, add,
              [](const float* partial, int64_t n, float* sum)
                  HWY_ATTR { AddRow(partial, n, sum); });
}

void Install(Backend& backend) {
  backend.norm = Norm;
  backend.residual_add = ResidualAdd;
  backend.norm_input_grad = NormInputGrad;
  backend.norm_weight_grad = NormWeightGrad;
}

}  // namespace
}  // namespace lockstep::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels::cpu {
HWY_EXPORT(Install);
void InstallNorm(Backend& backend) { HWY_DYNAMIC_DISPATCH(Install)(backend); }
}  // namespace lockstep::kernels::cpu
#endif
