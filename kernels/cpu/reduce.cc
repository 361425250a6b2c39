// Sums and maxima over any set of axes.
#include <cmath>

#include "kernels/cpu/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/reduce.cc"
#include "hwy/foreach_target.h"
// Compiled once for each target.
#include "kernels/cpu/reduce-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::cpu::HWY_NAMESPACE {
namespace {

// The axes of x that are kept, and those that are reduced, each as a loop of its own.
struct Loops {
  StridedLoop<1> kept;
  StridedLoop<1> reduced;

  int64_t terms() const { return reduced.rows() * reduced.columns(); }

  static int64_t Offset(const StridedLoop<1>& loop, int64_t i) {
    return loop.rows() == 1 ? i * loop.step(0) : loop.At(i / loop.columns(), i % loop.columns())[0];
  }
};

Loops SplitAxes(const Extents& from, Extents kept) {
  kept.insert(kept.begin(), from.size() - kept.size(), 1);
  Extents reduced = from;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (kept[axis] == from[axis]) reduced[axis] = 1;
  }
  return {{kept, {DenseLayout(from)}}, {reduced, {DenseLayout(from)}}};
}

float MaxOrNan(float a, float b) { return a > b || std::isnan(a) ? a : b; }

// The last axis is kept, so whole rows combine.
void ReduceColumns(Reduction kind, const Array& x, const Loops& loops, const Array& y) {
  const auto by = [&](const auto& join) HWY_ATTR {
    const auto fold = [&](int64_t group, int64_t row, int64_t column, int64_t n,
                          float* partial) HWY_ATTR {
      float scratch[kRun];
      join(Read(x, loops.kept.At(group, column)[0] + Loops::Offset(loops.reduced, row), n, scratch),
           n, partial);
    };
    FoldColumns(loops.kept.rows(), loops.terms(), loops.kept.columns(),
                kind == Reduction::kSum ? 0 : -INFINITY, y, fold, join);
  };
  if (kind == Reduction::kSum)
    return by([](const float* row, int64_t n, float* sum) HWY_ATTR { AddRow(row, n, sum); });
  by([](const float* row, int64_t n, float* top) {
    std::transform(top, top + n, row, top, MaxOrNan);
  });
}

// The last axis is reduced, so each output is made of contiguous runs.
void ReduceRuns(Reduction kind, const Array& x, const Loops& loops, const Array& y) {
  ParallelFor(y.size(), loops.terms(), [&](int64_t begin, int64_t end) HWY_ATTR {
    float scratch[kRun];
    for (int64_t i = begin; i < end; ++i) {
      const int64_t start = Loops::Offset(loops.kept, i);
      double sum = 0;
      float top = -INFINITY;
      for (int64_t row = 0; row < loops.reduced.rows(); ++row) {
        for (int64_t column = 0; column < loops.reduced.columns(); column += kRun) {
          const int64_t n = std::min(kRun, loops.reduced.columns() - column);
          const float* in = Read(x, start + loops.reduced.At(row, column)[0], n, scratch);
          if (kind == Reduction::kSum) {
            sum += SumBlocks(n, [&](auto block) HWY_ATTR { return block.Load(in); });
          } else {
            for (int64_t j = 0; j < n; ++j) top = MaxOrNan(top, in[j]);
          }
        }
      }
      const float result = kind == Reduction::kSum ? static_cast<float>(sum) : top;
      Write(&result, 1, y, i);
    }
  });
}

void SumIntegers(const Array& x, const Loops& loops, const Array& y) {
  for (int64_t i = 0, n = y.size(); i < n; ++i) {
    const uint64_t* in = x.as<uint64_t>() + Loops::Offset(loops.kept, i);
    uint64_t sum = 0;
    for (int64_t j = 0; j < loops.terms(); ++j) sum += in[Loops::Offset(loops.reduced, j)];
    y.as<uint64_t>()[i] = sum;
  }
}

void Reduce(Reduction kind, const Array& x, const Extents& reduced, const Array& y) {
  const Loops loops = SplitAxes(x.extents, reduced);
  if (x.dtype == DType::kI64) return SumIntegers(x, loops, y);
  // A copy keeps the sign of a zero, so a sum over nothing but named lengths of 1, which only
  // static mode runs, changes no bit.
  if (loops.terms() == 1) {
    return ParallelRuns(x.size(), [&](int64_t offset, int64_t n) HWY_ATTR {
      float scratch[kRun];
      Write(Read(x, offset, n, scratch), n, y, offset);
    });
  }
  loops.kept.step(0) == 1 ? ReduceColumns(kind, x, loops, y) : ReduceRuns(kind, x, loops, y);
}

void ArgMax(const Array& x, const Array& index) {
  const int64_t n = x.columns();
  ParallelFor(x.rows(), n, [&](int64_t begin, int64_t end) HWY_ATTR {
    const auto [scratch] = Workspace(n);
    for (int64_t row = begin; row < end; ++row) {
      const float* in = Read(x, row * n, n, scratch);
      index.as<int64_t>()[row] = std::max_element(in, in + n) - in;
    }
  });
}

void Install(Backend& backend) {
  backend.reduce = Reduce;
  backend.arg_max = ArgMax;
}

}  // namespace
}  // namespace lockstep::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels::cpu {
HWY_EXPORT(Install);
void InstallReduce(Backend& backend) { HWY_DYNAMIC_DISPATCH(Install)(backend); }
}  // namespace lockstep::kernels::cpu
#endif
