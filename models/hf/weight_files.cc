#include "models/hf/weight_files.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <set>

#include "io/json.h"
#include "io/sha256.h"
#include "ops/gather_model.h"
#include "ops/state/encoded_weight.h"
#include "ops/state/origin.h"
#include "ops/state/parameter.h"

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

[[noreturn]] void FailToLoad(const SafetensorsReader& file, const std::string& name, DType dtype) {
  Fail(file.path(), ": the tensor '", name, "' is ", file.entries().at(name).dtype_name,
       ", which does not load as ", dtype);
}

// For a float entry of `file`.
ValueReader ReaderOf(std::shared_ptr<const SafetensorsReader> file,
                     const SafetensorsReader::Entry& entry) {
  return [file = std::move(file), &entry](int64_t start, std::span<float> values) {
    const int64_t size = SizeOf(*entry.dtype);
    const int64_t count = std::ssize(values);
    if (entry.dtype == DType::kF32)
      return file->Read(entry, start * size, count * size, values.data());
    std::vector<uint16_t> stored(count);
    file->Read(entry, start * size, count * size, stored.data());
    kernels::BackendFor(Device::kCpu)
        .cast({stored.data(), *entry.dtype, {count}}, {values.data(), DType::kF32, {count}});
  };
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

bool WeightsAreOnDisk(const ModelFiles& files) {
  if (files.FindOnDisk(kWeightsFile)) return true;
  const std::optional<std::string> path = files.FindOnDisk(kWeightsIndexFile);
  if (!path) return false;
  const Json index = Json::ParseFile(*path);
  return WithContext(*path, [&] {
    return std::ranges::all_of(index["weight_map"].AsObject(), [&](const auto& entry) {
      return files.FindOnDisk(entry.second.AsString()).has_value();
    });
  });
}

WeightFiles::WeightFiles(ModelFiles& files) {
  if (const auto path = files.Find(kWeightsFile)) {
    Add(*path);
    return;
  }
  const std::optional<std::string> index_path = files.Find(kWeightsIndexFile);
  if (!index_path) {
    RefuseUnconverted(files);
    Add(files.Get(kWeightsFile, "; for fresh weights, use --config_name"));
    return;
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

const SafetensorsReader::Entry& WeightFiles::CheckedEntry(const std::string& name,
                                                          const TensorType& type) const {
  const SafetensorsReader::Entry& entry = EntryOf(name);
  const SafetensorsReader& reader = *readers_.at(name);
  if (!entry.dtype ||
      (entry.dtype != type.dtype && !(IsFloat(*entry.dtype) && IsFloat(type.dtype)))) {
    FailToLoad(reader, name, type.dtype);
  }
  Require(ShapeOf(name) == type.shape, reader.path(), ": the tensor '", name, "' has the shape ",
          ToString(ShapeOf(name)), ", and the configuration needs ", ToString(type.shape));
  return entry;
}

void WeightFiles::LoadPiece(const std::string& name, const FilePiece& piece,
                            const Tensor& target) const {
  const SafetensorsReader::Entry& entry = CheckedEntry(name, {target.dtype(), piece.whole});
  FillFrom(target, entry.dtype.value(),
           [read = ReaderOf(readers_.at(name), entry), first = piece.start](
               int64_t start, std::span<float> values) { read(first + start, values); });
}

void WeightFiles::Load(const std::string& name, const Tensor& target) const {
  const SafetensorsReader::Entry& entry = CheckedEntry(name, target.type());
  if (IsFloat(target.dtype()))
    return FillFrom(target, *entry.dtype, ReaderOf(readers_.at(name), entry));
  StorageOf(target).Overwrite(
      [file = readers_.at(name), &entry](void* data) { file->Read(entry, data); });
}

bool WeightFiles::SameValues(const std::string& first, const std::string& second) const {
  constexpr int64_t kPiece = 1 << 16;
  if (ShapeOf(first) != ShapeOf(second)) return false;
  const int64_t size = NumElements(EntryOf(first).extents);
  const auto piece = [&](const std::string& name, int64_t start) {
    const SafetensorsReader::Entry& entry = EntryOf(name);
    if (!entry.dtype || !IsFloat(*entry.dtype)) FailToLoad(*readers_.at(name), name, DType::kF32);
    std::vector<float> values(std::min(kPiece, size - start));
    ReaderOf(readers_.at(name), entry)(start, values);
    return std::string(BytesOf(std::span(values)));
  };
  for (int64_t start = 0; start < size; start += kPiece) {
    if (piece(first, start) != piece(second, start)) return false;
  }
  return true;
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

Tensor Unkept(const Tensor& tensor) {
  if (NeedsDecoding(tensor)) return Tensor::FromBytes(tensor.type(), tensor.bytes());
  if (StorageOf(tensor).pending_bytes() != tensor.type().bytes()) return tensor;
  return NewTensor(tensor.type(), [tensor](void* data) { StorageOf(tensor).Read(data); });
}

void AddToFile(const Tensor& weight, const std::string& prefix, TensorBytes bytes,
               std::map<std::string, TensorBytes>& file) {
  const FilePiece place = PlaceInFile(weight);
  if (place.is_saved) bytes.type.shape = place.whole;
  if (place.start == 0) {
    return Require(
        file.emplace(prefix + place.name, std::move(bytes)).second && !place.name.empty(),
        "tensors need names of their own to be saved, not '", weight.name(), "'");
  }
  Require(file.contains(prefix + place.name), "'", weight.name(), "' is saved as a part of '",
          place.name, "', and so only after all the parts before it");
  auto& write = file.at(prefix + place.name).write;
  write = [before = std::move(write), own = std::move(bytes.write)](const ByteSink& sink) {
    before(sink);
    own(sink);
  };
}

void SaveTensors(const std::string& path, const Tensors& tensors, Saved saved,
                 const std::string& prefix) {
  std::map<std::string, TensorBytes> named;
  for (const Tensor& tensor : tensors) {
    const bool gathers = saved == Saved::kGathered;
    const auto write = [=](const ByteSink& sink) {
      ScanBytes(Unkept(gathers ? GatherWeight(tensor) : tensor), [&](std::string_view bytes) {
        CheckFinite(tensor, bytes);
        sink(bytes);
      });
    };
    AddToFile(tensor, prefix, {gathers ? WholeType(tensor) : tensor.type(), write}, named);
  }
  WriteSafetensors(path, named);
}

void HelpSaveTensors(Tensors tensors) {
  // The order of the file.
  std::ranges::stable_sort(tensors, {}, [](const Tensor& t) {
    return std::pair(-SizeOf(t.dtype()), PlaceInFile(t).name);
  });
  for (const Tensor& tensor : tensors) GatherWeight(tensor);
}

}  // namespace lockstep::models
