#include "trainer/verify/kernel_log.h"

#include <bit>

#include "core/math/random.h"
#include "core/memory/accelerator.h"
#include "io/json.h"
#include "ops/core/runtime.h"

namespace lockstep::trainer {
namespace {

// All ranks run one build, so they have one std::hash.
std::vector<uint64_t> HashArrays(std::span<const kernels::Array> arrays) {
  std::vector<uint64_t> hashes;
  std::string staged;
  for (const kernels::Array& array : arrays) {
    if (!array) continue;
    std::string_view bytes(static_cast<const char*>(array.data),
                           array.size() * SizeOf(array.dtype));
    if (CurrentDevice() != Device::kCpu) {
      staged.resize(bytes.size());
      CopyToHost(CurrentDevice(), array.data, std::ssize(staged), staged.data());
      bytes = staged;
    }
    hashes.push_back(std::hash<std::string_view>()(bytes));
  }
  return hashes;
}

uint64_t FoldAttribute(uint64_t key, const Attrs::Value& value) {
  return std::visit(
      [key]<typename T>(const T& held) {
        if constexpr (std::is_same_v<T, Shape>) {
          return FoldKey(key, absl::StrCat(TensorType{DType::kF32, held}));
        } else if constexpr (std::is_same_v<T, std::string>) {
          return FoldKey(key, held);
        } else {
          return FoldKey(key, std::bit_cast<uint64_t>(held));
        }
      },
      value);
}

uint64_t SignatureOf(const OpDef& op, const Call& call, std::string_view module) {
  uint64_t key = FoldKey(FoldKey(0, op.name), module);
  for (const auto arrays : {call.in, call.out}) {
    for (const kernels::Array& array : arrays) {
      key = FoldKey(key, array ? NameOf(array.dtype) : "absent");
      for (const int64_t length : array.extents) key = FoldKey(key, length);
    }
  }
  // A sum, since the attributes come in any order.
  for (const auto& [name, value] : call.attrs.entries())
    key += FoldAttribute(FoldKey(0, name), value);
  return key;
}

std::vector<uint64_t> HashesIn(const Json& list) {
  std::vector<uint64_t> hashes;
  for (const Json& hash : list.AsArray()) hashes.push_back(hash.AsInt());
  return hashes;
}

}  // namespace

void KernelLog::Run(const OpDef& op, const Call& call, std::string_view module) {
  const Role role = Context().role;
  if (role == Role::kOptimize || !op.IsPure() || op.gives_scratch || call.out.empty())
    return op.kernel(call);
  // First, since an output may take an input's memory.
  std::vector<uint64_t> inputs = HashArrays(call.in);
  op.kernel(call);
  calls_.push_back(
      {.op = std::string(op.name),
       .module = std::string(module),
       .result = absl::StrCat(TensorType{call.out[0].dtype, ToShape(call.out[0].extents)}),
       .backward = role == Role::kBackward,
       .signature = SignatureOf(op, call, module),
       .inputs = std::move(inputs),
       .outputs = HashArrays(call.out)});
}

std::string CallsToText(const KernelCalls& calls) {
  Json::Array all;
  for (const KernelCall& call : calls) {
    all.emplace_back(Json::Array{call.op, call.module, call.result, call.backward, call.signature,
                                 Json::Array(call.inputs.begin(), call.inputs.end()),
                                 Json::Array(call.outputs.begin(), call.outputs.end())});
  }
  return Json(std::move(all)).ToString();
}

KernelCalls CallsFromText(const std::string& text) {
  KernelCalls calls;
  const Json all = Json::Parse(text);
  for (const Json& call : all.AsArray()) {
    const Json::Array& fields = call.AsArray();
    calls.push_back({fields[0].AsString(), fields[1].AsString(), fields[2].AsString(),
                     fields[3].AsBool(), static_cast<uint64_t>(fields[4].AsInt()),
                     HashesIn(fields[5]), HashesIn(fields[6])});
  }
  return calls;
}

}  // namespace lockstep::trainer
