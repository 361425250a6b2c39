#include "models/weight_files.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <set>

#include "io/json.h"
#include "io/sha256.h"
#include "ops/gather_model.h"
#include "ops/storage.h"

namespace lockstep::models {

namespace {

void CheckFinite(const Tensor& weight, std::string_view bytes) {
  if (weight.dtype() != DType::kF32 || !weight.requires_grad()) return;
  bool finite = true;
  for (size_t at = 0; at < bytes.size(); at += sizeof(float)) {
    float value = 0;
    std::memcpy(&value, bytes.data() + at, sizeof(float));
    finite &= std::isfinite(value);
  }
  Require(finite, "the weight '", weight.name(),
          "' is not finite, so it is not saved; lower the learning rate or the weight decay");
}

}  // namespace

void RefuseUnconverted(ModelFiles& files) {
  for (const char* name : {"pytorch_model.bin", "pytorch_model.bin.index.json",
                           "model_state.pdparams", "model_state.pdparams.index.json"}) {
    const std::optional<std::string> path = files.Find(name);
    if (!path) continue;
    Fail(files.name(), " has ", name, " and no ", kWeightsFile,
         "; convert it, from Lockstep's checkout, with: python3 tools/convert/convert.py ",
         std::filesystem::absolute(*path).parent_path().string());
  }
}

WeightFiles::WeightFiles(ModelFiles& files) {
  if (const auto path = files.Find(kWeightsFile)) {
    Add(*path);
    return;
  }
  const std::optional<std::string> index_path = files.Find(kWeightsIndexFile);
  if (!index_path) {
    RefuseUnconverted(files);
    Fail(files.name(), " has no ", kWeightsFile, files.WhyUnknown(),
         "; for fresh weights, use --config_name");
  }
  const Json index = Json::ParseFile(*index_path);
  WithContext(*index_path, [&] {
    std::set<std::string> shards;
    for (const auto& [name, shard] : index["weight_map"].AsObject()) {
      if (shards.insert(shard.AsString()).second) Add(files.Get(shard.AsString()));
      Require(Has(name), shard.AsString(), " does not hold '", name, "'");
    }
  });
}

void WeightFiles::Add(const std::string& path) {
  const auto reader = std::make_shared<SafetensorsReader>(path);
  for (const auto& [name, entry] : reader->entries()) {
    Require(readers_.emplace(name, reader).second, "two shards hold '", name, "'");
  }
}

std::vector<std::string> WeightFiles::Names() const {
  std::vector<std::string> names;
  for (const auto& [name, reader] : readers_) names.push_back(name);
  return names;
}

const SafetensorsReader::Entry& WeightFiles::EntryOf(const std::string& name) const {
  Require(Has(name), "there is no tensor '", name, "'");
  return readers_.at(name)->entries().at(name);
}

void WeightFiles::Load(const std::string& name, const Tensor& target) const {
  const SafetensorsReader::Entry& entry = EntryOf(name);
  const SafetensorsReader& reader = *readers_.at(name);
  if (!entry.dtype ||
      (entry.dtype != target.dtype() && !(IsFloat(*entry.dtype) && IsFloat(target.dtype())))) {
    Fail(reader.path(), ": the tensor '", name, "' is ", entry.dtype_name,
         ", which does not load as ", target.dtype());
  }
  Require(ShapeOf(name) == target.shape(), reader.path(), ": the tensor '", name,
          "' has the shape ", ToString(ShapeOf(name)), ", and the configuration needs ",
          ToString(target.shape()));
  StorageOf(target).Overwrite(
      [file = readers_.at(name), &entry, from = *entry.dtype, to = target.dtype()](void* data) {
        if (from == to) return file->Read(entry, data);
        const Buffer stored(entry.bytes);
        file->Read(entry, stored.data());
        kernels::BackendFor(Device::kCpu)
            .cast({stored.data(), from, entry.extents}, {data, to, entry.extents});
      });
}

bool WeightFiles::SameValues(const std::string& first, const std::string& second) const {
  const auto load = [&](const std::string& name) {
    Tensor tensor = NewTensor({DType::kF32, ShapeOf(name)});
    Load(name, tensor);
    return tensor;
  };
  return ShapeOf(first) == ShapeOf(second) && load(first).bytes() == load(second).bytes();
}

std::string WeightFiles::Fingerprint() const {
  Sha256 hash;
  for (const auto& [name, reader] : readers_) {
    std::string start(std::min<int64_t>(EntryOf(name).bytes, 4096), '\0');
    reader->Read(EntryOf(name), 0, std::ssize(start), start.data());
    hash.Add(name + start);
  }
  return hash.Finish();
}

void SaveTensors(const std::string& path, const Tensors& tensors, Saved saved) {
  std::map<std::string, TensorBytes> named;
  for (const Tensor& tensor : tensors) {
    const bool gathers = saved == Saved::kGathered;
    const auto write = [=](const ByteSink& sink) {
      ScanBytes(gathers ? GatherWeight(tensor) : tensor, [&](std::string_view bytes) {
        CheckFinite(tensor, bytes);
        sink(bytes);
      });
    };
    Require(named.emplace(tensor.name(),
                          TensorBytes{gathers ? WholeType(tensor) : tensor.type(), write})
                    .second &&
                !tensor.name().empty(),
            "tensors need names of their own to be saved, not '", tensor.name(), "'");
  }
  WriteSafetensors(path, named);
}

void HelpSaveTensors(Tensors tensors) {
  // The order of the file.
  std::ranges::sort(tensors, {},
                    [](const Tensor& t) { return std::pair(-SizeOf(t.dtype()), t.name()); });
  for (const Tensor& tensor : tensors) GatherWeight(tensor);
}

}  // namespace lockstep::models
