// The CPU kernels on their own, with GEMM beside OpenBLAS. Takes --threads=N and --isa=NAME, and
// the flags of Google Benchmark.
#include <chrono>
#include <deque>
#include <iostream>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "benchmark/benchmark.h"
#include "benchmarks/fma_peak.h"
#include "core/math/random.h"
#include "core/memory/buffer.h"
#include "core/status.h"
#include "core/threads.h"
#include "kernels/cpu/isa.h"
#include "kernels/cpu/products/unit.h"

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
void cblas_sgemm(int order, int transpose_a, int transpose_b, int m, int n, int k, float alpha,
                 const float* a, int a_row, const float* b, int b_row, float beta, float* c,
                 int c_row);
void openblas_set_num_threads(int threads);
}
// NOLINTEND(readability-identifier-naming)

namespace lockstep::benchmarks {
namespace {

using kernels::Array;
using kernels::MatMulSizes;

const kernels::Backend& Cpu() { return kernels::cpu::CurrentBackend(); }

// Owns the arrays that it makes.
class Arrays {
 public:
  Array Floats(const Extents& extents, DType dtype = DType::kF32) {
    Array wide = Make(DType::kF32, extents);
    for (int64_t i = 0, n = wide.size(); i < n; ++i)
      wide.as<float>()[i] = static_cast<float>(UniformAt(buffers_.size(), i));
    if (dtype == DType::kF32) return wide;
    Array array = Make(dtype, extents);
    Cpu().cast(wide, array);
    return array;
  }

  Array Ints(const Extents& extents, int64_t value) {
    Array array = Make(DType::kI64, extents);
    Cpu().fill(static_cast<double>(value), array);
    return array;
  }

 private:
  Array Make(DType dtype, const Extents& extents) {
    return {buffers_.emplace_back(NumElements(extents) * SizeOf(dtype)).data(), dtype, extents};
  }

  std::deque<Buffer> buffers_;
};

// Runs `body` and reports `amount` for each run as a rate.
template <typename Body>
void Time(benchmark::State& state, const char* unit, double amount, const Body& body) {
  body();
  const auto start = std::chrono::steady_clock::now();
  while (state.KeepRunning()) body();
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  state.counters[unit] = amount * static_cast<double>(state.iterations()) / seconds.count();
}

void FmaPeak(benchmark::State& state) {
  Cpu();
  const int tasks = 8 * ThreadCount();
  Time(state, "FLOP/s", tasks * RunMultiplyAdds(),
       [&] { ParallelTasks(tasks, [](int64_t) { RunMultiplyAdds(); }); });
}

// The unit for bf16 products, on operands that stay in the first cache.
void Bf16Peak(benchmark::State& state) {
  constexpr int64_t kDepth = 128;
  constexpr int kRepeats = 2000;
  const kernels::cpu::Unit& unit = kernels::cpu::CurrentUnits().bf16;
  const int64_t words = WordsFor(unit.packing, kDepth);
  const int64_t rows = unit.tile_rows;
  const int64_t columns = unit.tile_columns;
  const int tasks = 8 * ThreadCount();
  Time(state, "FLOP/s", static_cast<double>(2 * rows * columns * kDepth * kRepeats * tasks), [&] {
    ParallelTasks(tasks, [&](int64_t) {
      Arrays arrays;
      const Array a = arrays.Floats({rows, words});
      const Array b = arrays.Floats({words, columns});
      const Array c = arrays.Floats({rows, columns});
      kernels::cpu::Product product{{a.as<float>(), words, 1},
                                    {b.as<float>(), columns},
                                    rows,
                                    columns,
                                    words,
                                    c.as<float>(),
                                    columns};
      kernels::cpu::Ahead ahead;
      for (int i = 0; i < kRepeats; ++i) unit.multiply(product, ahead);
    });
  });
}

void Gemm(benchmark::State& state, const MatMulSizes& s, const std::string& way) {
  const DType dtype = way == "bf16" ? DType::kBF16 : DType::kF32;
  Arrays arrays;
  const Array a = arrays.Floats({s.m * s.k}, dtype);
  const Array b = arrays.Floats({s.k * s.n}, dtype);
  const Array c = arrays.Floats({s.m * s.n}, dtype);
  const auto theirs = [&] {
    constexpr int kRowMajor = 101;
    constexpr int kPlain = 111;  // The next value is "transposed".
    const auto m = static_cast<int>(s.m);
    const auto n = static_cast<int>(s.n);
    const auto k = static_cast<int>(s.k);
    cblas_sgemm(kRowMajor, kPlain + s.transpose_a, kPlain + s.transpose_b, m, n, k, 1,
                a.as<float>(), s.transpose_a ? m : k, b.as<float>(), s.transpose_b ? k : n, 0,
                c.as<float>(), n);
  };
  Time(state, "FLOP/s", 2 * static_cast<double>(s.m * s.n * s.k),
       [&] { way == "openblas" ? theirs() : Cpu().matmul(s, a, b, {}, c); });
}

void Attention(benchmark::State& state, const Extents& extents, bool causal, bool backward,
               DType dtype) {
  Arrays arrays;
  const auto make = [&] { return arrays.Floats(extents, dtype); };
  const Array query = make();
  const Array key = make();
  const Array value = make();
  const Array y = make();
  const Array grads[] = {make(), make(), make()};
  const Array stats = arrays.Floats({query.rows(), 2});
  const Array none;
  const int64_t step_key = 1;
  const kernels::AttentionInputs in{query, key, value, none, none, 0.1F, causal, {0.1F, &step_key}};
  Cpu().attention(in, {y, stats});
  const int64_t flops = query.size() * extents[1] * (backward ? 8 : 4) / (causal ? 2 : 1);
  Time(state, "FLOP/s", static_cast<double>(flops), [&] {
    backward ? Cpu().attention_grad(in, {y, stats}, y, {grads[0], grads[1], grads[2], none})
             : Cpu().attention(in, {y, stats});
  });
}

// For kernels that read one array of rows and write another.
template <typename Body>
void TimeRows(benchmark::State& state, const Extents& extents, const Body& body) {
  Arrays arrays;
  const Array x = arrays.Floats(extents);
  const Array y = arrays.Floats(extents);
  const Array row = arrays.Floats({x.columns()});
  const Array stats = arrays.Floats({x.rows(), 2});
  Time(state, "B/s", 8 * static_cast<double>(x.size()), [&] { body(x, y, row, stats); });
}

void LayerNorm(benchmark::State& state) {
  TimeRows(state, {2048, 384}, [](auto& x, auto& y, auto& row, auto& stats) {
    Cpu().norm(x, {row, row, 1e-5F, true}, y, stats);
  });
}

void Gelu(benchmark::State& state) {
  TimeRows(state, {2048, 1536},
           [](auto& x, auto& y, auto&...) { Cpu().unary(kernels::Unary::kGelu, x, y); });
}

void Dropout(benchmark::State& state) {
  const int64_t step_key = 1;
  TimeRows(state, {16, 128, 384},
           [&](auto& x, auto& y, auto&...) { Cpu().dropout(x, {0.1F, &step_key}, y); });
}

void AdamW(benchmark::State& state) {
  constexpr int64_t kSize = 32 << 20;
  Arrays arrays;
  const Array gradient = arrays.Floats({kSize});
  const Array status = arrays.Ints({kernels::SummedGradient::kStatusSize}, 1);
  const Array weight = arrays.Floats({kSize});
  const Array m = arrays.Floats({kSize});
  const Array v = arrays.Floats({kSize});
  const float rate = 1e-4F;
  const float scale = 1;
  const int64_t updates = 0;
  Time(state, "B/s", 28 * kSize, [&] {
    Cpu().adamw({{gradient, status}, &rate, &scale, 0.01}, {0.9, 0.999, 1e-8, &updates}, weight, m,
                v);
  });
}

template <typename... Arguments>
void Add(const std::string& name, const Arguments&... arguments) {
  benchmark::RegisterBenchmark(name, arguments...)->UseRealTime()->Unit(benchmark::kMillisecond);
}

void AddAll() {
  Add("FmaPeak", FmaPeak);
  Add("Bf16Peak", Bf16Peak);
  for (const MatMulSizes& s : std::vector<MatMulSizes>{{1, 512, 768, 768, false, true},
                                                       {1, 512, 3072, 768, false, true},
                                                       {1, 512, 768, 3072, false, false},
                                                       {1, 3072, 768, 512, true, false},
                                                       {1, 256, 50257, 768, false, true},
                                                       {1, 256, 768, 50257, false, false},
                                                       {1, 1024, 384, 384, false, true},
                                                       {1, 128, 128, 4096, true, false},
                                                       {1, 32, 768, 768, false, true}}) {
    for (const char* way : {"fp32", "openblas", "bf16"}) {
      Add(absl::StrCat("Gemm/", s.m, "x", s.n, "x", s.k, "/", s.transpose_a ? "T" : "N",
                       s.transpose_b ? "T" : "N", "/", way),
          Gemm, s, way);
    }
  }
  for (const bool backward : {false, true}) {
    for (const DType dtype : {DType::kF32, DType::kBF16}) {
      const auto add = [&](const char* shape, const Extents& extents, bool causal) {
        Add(absl::StrCat(backward ? "AttentionGrad/" : "Attention/", shape, "/", dtype), Attention,
            extents, causal, backward, dtype);
      };
      add("16x128x12x32", {16, 128, 12, 32}, false);
      add("8x128x4x32/causal", {8, 128, 4, 32}, true);
      add("1x1024x12x64/causal", {1, 1024, 12, 64}, true);
    }
  }
  Add("LayerNorm", LayerNorm);
  Add("Gelu", Gelu);
  Add("Dropout", Dropout);
  Add("AdamW", AdamW);
}

void TakeFlag(std::string_view flag) {
  if (absl::ConsumePrefix(&flag, "--isa=")) return OrThrow(kernels::cpu::SetIsa(flag));
  int threads = 0;
  Require(flag.starts_with("--threads=") && absl::SimpleAtoi(flag.substr(10), &threads),
          "cannot read the flag ", flag);
  SetThreadCount(threads);
}

}  // namespace
}  // namespace lockstep::benchmarks

int main(int argc, char** argv) try {
  namespace benchmarks = lockstep::benchmarks;
  benchmark::Initialize(&argc, argv);
  for (int i = 1; i < argc; ++i) benchmarks::TakeFlag(argv[i]);
  openblas_set_num_threads(lockstep::ThreadCount());
  benchmarks::AddAll();
  benchmark::RunSpecifiedBenchmarks();

  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
