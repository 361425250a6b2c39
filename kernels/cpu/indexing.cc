// Gather and embedding, and their gradients.
#include <numeric>
#include <string_view>
#include <vector>

#include "core/error.h"
#include "kernels/cpu/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/indexing.cc"
#include "hwy/foreach_target.h"
// Compiled once for each target.
#include "kernels/cpu/gradient_sum-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::cpu::HWY_NAMESPACE {
namespace {

void CheckIndices(const Array& indices, int64_t limit, std::string_view what) {
  for (int64_t i = 0, n = indices.size(); i < n; ++i) {
    const int64_t index = indices.as<int64_t>()[i];
    Require(index >= 0 && index < limit, what, " ", index,
            " is out of range: it must be from 0 to ", limit - 1);
  }
}

// An array as [outer, length, inner], with `length` on one axis.
struct Around {
  Around(const Extents& extents, int axis) : length(extents[axis]) {
    for (int i = 0; i < axis; ++i) outer *= extents[i];
    for (size_t i = axis + 1; i < extents.size(); ++i) inner *= extents[i];
  }

  int64_t outer = 1;
  int64_t length;
  int64_t inner = 1;
};

void Gather(const Array& x, const Array& index, int axis, const Array& y) {
  const Around from(x.extents, axis);
  const int64_t picks = index.extents[axis];
  CheckIndices(index, from.length, "the index");
  WithBitsOf(x.dtype, [&]<typename T>(T) {
    ParallelFor(from.outer * picks, from.inner, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const T* slab = x.as<T>() + row / picks * from.length * from.inner;
        for (int64_t k = 0, at = row * from.inner; k < from.inner; ++k, ++at) {
          y.as<T>()[at] = slab[index.as<int64_t>()[at] * from.inner + k];
        }
      }
    });
  });
}

void GatherGrad(const Array& dy, const Array& index, int axis, const Array& dx) {
  const Around to(dx.extents, axis);
  const int64_t slab = to.length * to.inner;
  const int64_t picks = index.extents[axis] * to.inner;
  CheckIndices(index, to.length, "the index");
  ParallelFor(to.outer, slab + picks, [&](int64_t begin, int64_t end) HWY_ATTR {
    const auto [in_scratch, out_scratch] = Workspace(picks, slab);
    for (int64_t i = begin; i < end; ++i) {
      const float* in = Read(dy, i * picks, picks, in_scratch);
      float* out = Target(dx, i * slab, out_scratch);
      std::fill_n(out, slab, 0.0F);
      for (int64_t j = 0; j < picks; ++j) {
        out[index.as<int64_t>()[i * picks + j] * to.inner + j % to.inner] += in[j];
      }
      Write(out, slab, dx, i * slab);
    }
  });
}

void Embedding(const Array& table, const Array& ids, const Array& y) {
  CheckIndices(ids, table.rows(), "the id");
  const int64_t bytes = table.columns() * SizeOf(table.dtype);
  ParallelFor(ids.size(), table.columns(), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      std::memcpy(y.as<std::byte>() + i * bytes,
                  table.as<std::byte>() + ids.as<int64_t>()[i] * bytes, bytes);
    }
  });
}

// Calls take(row, values) with each row of a table's gradient, or only with those that have a
// token.
template <typename Take>
void ForEachRowSum(const Array& dy, const Array& ids, int64_t rows, bool all, const Take& take) {
  CheckIndices(ids, rows, "the id");
  const int64_t n = dy.columns();
  const int64_t* id = ids.as<int64_t>();
  std::vector<int64_t> tokens(ids.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  const auto id_of = [&](int64_t token) { return id[token]; };
  std::ranges::stable_sort(tokens, {}, id_of);
  ParallelFor(rows, n, [&](int64_t begin, int64_t end) HWY_ATTR {
    const auto [scratch, sum, zeros] = Workspace(n, n, n);
    std::fill_n(zeros, n, 0.0F);
    auto token = std::ranges::lower_bound(tokens, begin, {}, id_of);
    const auto is_next = [&](int64_t row) { return token != tokens.end() && id[*token] == row; };
    for (int64_t row = begin; row < end; ++row) {
      if (is_next(row)) {
        std::fill_n(sum, n, 0.0F);
        for (; is_next(row); ++token) AddRow(Read(dy, *token * n, n, scratch), n, sum);
        take(row, sum);
      } else if (all) {
        take(row, zeros);
      }
    }
  });
}

void EmbeddingGrad(const Array& dy, const Array& ids, const Array& dtable) {
  const int64_t n = dy.columns();
  ForEachRowSum(dy, ids, dtable.rows(), true,
                [&](int64_t row, const float* sum) HWY_ATTR { Write(sum, n, dtable, row * n); });
}

void AccumulateRows(const Array& dy, const Array& ids, const Contribution& how,
                    const SummedGradient& into) {
  const int64_t n = dy.columns();
  const Addition addition(how, into);
  if (n == 0) return;
  ForEachRowSum(dy, ids, into.sum.size() / n, addition.first(),
                [&](int64_t row, const float* sum) HWY_ATTR { addition.Add(sum, n, row * n); });
}

void Install(Backend& backend) {
  backend.gather = Gather;
  backend.gather_grad = GatherGrad;
  backend.embedding = Embedding;
  backend.embedding_grad = EmbeddingGrad;
  backend.accumulate_rows = AccumulateRows;
}

}  // namespace
}  // namespace lockstep::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels::cpu {
HWY_EXPORT(Install);
void InstallIndexing(Backend& backend) { HWY_DYNAMIC_DISPATCH(Install)(backend); }
}  // namespace lockstep::kernels::cpu
#endif
