#include "benchmarks/gpu/meter.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <iostream>

#include "core/scoped.h"
#include "core/status.h"
#include "core/text.h"
#include "distributed/host.h"
#include "kernels/cuda/install.h"
#include "kernels/encoding.h"
#include "trainer/files/scratch_folder.h"
#include "trainer/trainer.h"

namespace lockstep::meter {
namespace {

using namespace kernels;  // NOLINT(google-build-using-namespace)
using In = const Array&;

Backend unmetered;
Listener* listening = nullptr;
int norms = 0;
bool in_kernel = false;

double BytesIn(const auto& /*setting*/) { return 0; }
double BytesIn(In x) { return x ? static_cast<double>(x.size() * SizeOf(x.dtype)) : 0; }
double BytesIn(const Encoded& x) { return BytesIn(x.data); }
double BytesIn(const SummedGradient& x) { return BytesIn(x.sum); }
double BytesIn(const AttentionInputs& x) { return BytesIn(x.query) + 2 * BytesIn(x.key); }
double BytesIn(const AttentionOutputs& x) { return BytesIn(x.y) + BytesIn(x.stats); }
double BytesIn(const AttentionGradients& x) { return BytesIn(x.query) + 2 * BytesIn(x.key); }
double BytesIn(const NormGradInputs& x) { return BytesIn(x.dy) + BytesIn(x.x) + BytesIn(x.addend); }
double BytesIn(const NormGradients& x) { return BytesIn(x.x) + BytesIn(x.branch); }
double BytesIn(const RotaryAngles& x) { return 2 * BytesIn(x.cos); }

// For a kernel that writes its last arguments, and reads the others.
template <int kWritten>
struct WritesLast {
  template <typename... Arguments>
  Work operator()(const Arguments&... arguments) const {
    Work work;
    int left = sizeof...(arguments);
    (((left-- > kWritten ? work.read : work.written) += BytesIn(arguments)), ...);
    return work;
  }
};

Work OfProduct(const MatMulSizes& s, In a, const auto& b, In bias, In c) {
  return {BytesIn(a) + BytesIn(b) + BytesIn(bias), BytesIn(c),
          2 * static_cast<double>(s.batch * s.m * s.n * s.k), a.dtype};
}

// Each of `products` is over all visible pairs. Rows count as if all had the mean length.
Work OfAttention(Work work, const AttentionInputs& in, int products) {
  double keys = static_cast<double>(in.key.extents[0] * in.key.extents[1]) /
                static_cast<double>(in.Samples());
  if (in.window > 0) keys = std::min(keys, 2 * static_cast<double>(in.window));
  if (in.causal) keys /= 2;
  work.flops = 2.0 * products * static_cast<double>(in.query.size()) * keys;
  work.dtype = in.query.dtype;
  return work;
}

// Only a fresh sum is known to have no term to read.
Work OfTerm(double gradient, const Contribution& how, double sum) {
  return {gradient + (how.fresh || how.alone ? 0 : sum), sum};
}

Work OfUpdate(const UpdateInputs& in, double state) {
  return {BytesIn(in.gradient) + state, state + BytesIn(in.copy)};
}

template <auto kKernel, typename Cost>
struct Metered {
  template <typename... Arguments>
  static void Call(Arguments... arguments) {
    if (norms < 2 || in_kernel) return (unmetered.*kKernel)(arguments...);
    const ScopedValue inside(in_kernel, true);
    const int64_t scratch = cuda::Scratch::bytes_so_far;
    listening->BeforeKernel(name);
    (unmetered.*kKernel)(arguments...);
    Work work = Cost()(arguments...);
    work.scratch = static_cast<double>(cuda::Scratch::bytes_so_far - scratch);
    work.read += work.scratch;
    work.written += work.scratch;
    listening->AfterKernel(name, kind, work);
  }

  static inline std::string_view name;
  static inline Kind kind;
};

template <auto kKernel, typename Cost = WritesLast<1>>
void Meter(Backend& backend, std::string_view name, Kind kind, Cost /*cost*/ = {}) {
  using Wrapper = Metered<kKernel, Cost>;
  Wrapper::name = name;
  Wrapper::kind = kind;
  backend.*kKernel = Wrapper::Call;
}

void AccumulateProduct(const MatMulSizes& s, In a, In b, const Contribution& how,
                       const SummedGradient& into) {
  const auto cost = [](const MatMulSizes& s, In a, In b, const Contribution& how,
                       const SummedGradient& into) {
    return OfProduct(s, a, b, {}, how.fresh && into.sum.dtype == DType::kF32 ? into.sum : Array());
  };
  using Product = Metered<&Backend::accumulate_product, decltype(cost)>;
  Product::name = "accumulate_product";
  Product::kind = Kind::kProducts;
  Product::Call<const MatMulSizes&, In, In, const Contribution&, const SummedGradient&>(s, a, b,
                                                                                        how, into);
  // The pass that follows it. It reads the product from the sum, or from scratch that has counted.
  const double sum = BytesIn(into);
  const bool in_place = how.fresh && into.sum.dtype == DType::kF32;
  if (norms >= 2)
    listening->AfterKernel(Product::name, Kind::kUpdate, OfTerm(in_place ? sum : 0, how, sum));
}

void RootOfSum(In total, In root) {
  unmetered.root_of_sum(total, root);
  if (++norms == 2) listening->Begin();
  if (norms < 3) return;
  in_kernel = true;  // A report may run kernels of its own.
  if (distributed::IsRankZero()) listening->Report();
  std::exit(0);
}

Backend MeteredBackend() {
  using enum Kind;
  Backend b = unmetered;
#define METER(kernel, ...) Meter<&Backend::kernel>(b, #kernel, __VA_ARGS__)
  METER(unary, kElementwise);
  METER(binary, kElementwise);
  METER(where, kElementwise);
  METER(cast, kElementwise);
  METER(fill, kElementwise);
  METER(iota, kElementwise);
  METER(reduce, kElementwise);
  METER(arg_max, kElementwise);
  METER(decode, kElementwise);
  METER(norm, kElementwise, WritesLast<2>());
  METER(norm_input_grad, kElementwise);
  METER(norm_weight_grad, kElementwise);
  METER(norm_grad, kElementwise);
  METER(softmax, kElementwise);
  METER(dropout, kElementwise);
  METER(gated, kElementwise);
  METER(gated_grad, kElementwise, WritesLast<2>());
  METER(rotary, kElementwise);
  METER(gather_grad, kElementwise);
  METER(gather, kElementwise,
        [](In, In index, int, In y) { return Work{BytesIn(index) + BytesIn(y), BytesIn(y)}; });
  METER(embedding, kElementwise, [](In, In, In y) { return Work{BytesIn(y), BytesIn(y)}; });
  METER(embedding_grad, kElementwise,
        [](In dy, In, In table) { return Work{BytesIn(dy), BytesIn(table) + BytesIn(dy)}; });
  METER(copy, kElementwise, [](const Extents& extents, In x, auto&&...) {
    const auto bytes = static_cast<double>(NumElements(extents) * SizeOf(x.dtype));
    return Work{bytes, bytes};
  });
  METER(residual_add, kElementwise, [](In x, auto&&, In residual, In sum, auto&&, In y, In) {
    return WritesLast<2>()(x, residual, sum, y);
  });
  METER(matmul, kProducts, [](auto&&... all) { return OfProduct(all...); });
  METER(encoded_matmul, kProducts, [](auto&&... all) { return OfProduct(all...); });
  METER(attention, kAttention,
        [](auto&& in, auto&& out) { return OfAttention(WritesLast<1>()(in, out), in, 2); });
  // Each of its two kernels computes the scores and their gradients.
  METER(attention_grad, kAttention, [](auto&& in, auto&& out, In dy, auto&& grads) {
    return OfAttention(WritesLast<1>()(in, in, out, dy, dy, grads), in, 7);
  });
  METER(cross_entropy, kLoss, [](In logits, auto&&...) {
    return Work{.read = BytesIn(logits), .classes = logits.columns()};
  });
  METER(cross_entropy_grad, kLoss);
  METER(accumulate_gradient, kUpdate,
        [](In x, auto&& how, auto&& into) { return OfTerm(BytesIn(x), how, BytesIn(into)); });
  METER(accumulate_rows, kUpdate, [](In dy, In, auto&& how, auto&& into) {
    return OfTerm(BytesIn(dy), how, static_cast<double>(dy.size() * SizeOf(into.sum.dtype)));
  });
  METER(begin_term, kUpdate);
  METER(read_gradient, kUpdate);
  METER(add_squares, kUpdate);
  METER(adamw, kUpdate,
        [](auto&& in, auto&&, In weight, In, In) { return OfUpdate(in, 3 * BytesIn(weight)); });
  METER(sgd, kUpdate, [](auto&& in, float, In weight, In velocity) {
    return OfUpdate(in, BytesIn(weight) + BytesIn(velocity));
  });
#undef METER
  b.accumulate_product = AccumulateProduct;
  b.root_of_sum = RootOfSum;
  return b;
}

// Such flags would touch a real run's files, or add to the step.
void RefuseOwnFlag(const std::string& word) {
  for (const char* start :
       {"output_dir", "overwrite_", "resume_", "save_", "eval", "do_eval", "validation_", "device",
        "max_steps", "num_train_epochs", "trace_file"}) {
    Require(!word.starts_with(absl::StrCat("--", start)), "remove ", word,
            ": this takes three steps on CUDA, and neither evaluates nor keeps a file");
  }
}

// The process that launches ranks makes it for them.
std::string OutputFolder() {
  constexpr char kVariable[] = "LOCKSTEP_METER_FOLDER";
  if (const char* given = std::getenv(kVariable)) return given;
  static const trainer::ScratchFolder folder(std::filesystem::temp_directory_path(), "lockstep");
  setenv(kVariable, folder.path().c_str(), 1);
  return folder.path();
}

}  // namespace

int FollowOneStep(int argc, char** argv, Listener& listener) {
  std::vector<std::string> words(argv, argv + argc);
  const absl::Status status = CatchErrors([&] {
    Require(argc > 1 && words[1] == "train", "give the command line of `lockstep train`");
    std::ranges::for_each(words, RefuseOwnFlag);
    unmetered = BackendFor(Device::kCuda);
    words.insert(words.end(), {"--device=cuda", "--max_steps=3", "--output_dir=" + OutputFolder()});
  });
  if (!status.ok()) {
    std::cerr << PrintableMessage(status.message()) << '\n';
    return 1;
  }
  listening = &listener;
  static const Backend backend = MeteredBackend();
  RegisterCudaBackend(backend);
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  return Trainer().Main(static_cast<int>(arguments.size()), arguments.data());
}

}  // namespace lockstep::meter
