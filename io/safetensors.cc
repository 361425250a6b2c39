#include "io/safetensors.h"

#include <algorithm>
#include <array>

#include "core/limits.h"
#include "core/memory/buffer.h"
#include "io/json.h"

namespace lockstep {
namespace {

constexpr int64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
constexpr int64_t kLengthBytes = 8;

// In the order of DType.
constexpr std::array<std::string_view, 5> kDTypeNames = {"F32", "F16", "BF16", "I64", "BOOL"};

SafetensorsReader::Entry ParseEntry(const Json& json, int64_t data_start) {
  SafetensorsReader::Entry entry{.dtype_name = json["dtype"].AsString()};
  CheckAxes(json["shape"].AsArray().size());
  for (const Json& length : json["shape"].AsArray()) {
    entry.extents.push_back(length.AsInt());
    Require(length.AsInt() >= 0, "its shape has a negative length");
  }
  const Json::Array& range = json["data_offsets"].AsArray();
  Require(range.size() == 2 && range[0].AsInt() >= 0 && range[0].AsInt() <= range[1].AsInt() &&
              range[1].AsInt() <= INT64_MAX - data_start,
          "its data_offsets are not a range");
  entry.offset = data_start + range[0].AsInt();
  entry.bytes = range[1].AsInt() - range[0].AsInt();
  if (const auto* name = std::ranges::find(kDTypeNames, entry.dtype_name);
      name != kDTypeNames.end()) {
    entry.dtype = static_cast<DType>(name - kDTypeNames.begin());
    const TensorType type{*entry.dtype, ToShape(entry.extents)};
    Require(type.bytes() == entry.bytes, "it is ", type, " but has ", entry.bytes, " bytes");
  }
  return entry;
}

}  // namespace

SafetensorsReader::SafetensorsReader(const std::string& path) : file_(path) {
  WithContext(path, [&] { ReadHeader(); });
}

void SafetensorsReader::ReadHeader() {
  const int64_t size = file_.size();
  Require(size >= kLengthBytes, ErrorKind::kDataLoss, "the file is truncated: it has ", size,
          " bytes");
  std::string header(kLengthBytes, '\0');
  file_.ReadAt(0, header.data(), kLengthBytes);
  Require(header != "version ", "this is a Git LFS pointer, not the weights; run `git lfs pull`");
  int64_t length = 0;
  file_.ReadAt(0, &length, kLengthBytes);
  Require(length >= 0 && length <= kMaxHeaderBytes,
          "this is not a safetensors file, whose header has at most ", kMaxHeaderBytes, " bytes");
  Require(length <= size - kLengthBytes, ErrorKind::kDataLoss,
          "the file is truncated inside its header");
  const MappedFile mapping(file_);
  const Json json = WithContext(
      "its header", [&] { return Json::Parse(mapping.bytes().substr(kLengthBytes, length)); });
  std::vector<std::pair<int64_t, int64_t>> ranges;
  for (const auto& [name, member] : json.AsObject()) {
    if (name == "__metadata__") continue;
    const Entry entry = WithContext("the tensor '" + name + "'",
                                    [&] { return ParseEntry(member, kLengthBytes + length); });
    Require(entries_.emplace(name, entry).second, "the tensor '", name, "' is listed twice");
    ranges.emplace_back(entry.offset, entry.bytes);
  }
  std::ranges::sort(ranges);
  int64_t end = kLengthBytes + length;
  for (const auto& [offset, bytes] : ranges) {
    Require(offset == end, ErrorKind::kDataLoss,
            "the file is damaged: its tensors overlap or leave a gap");
    end += bytes;
  }
  Require(end == size, ErrorKind::kDataLoss, "the file is ", end > size ? "truncated" : "damaged",
          ": it has ", size, " bytes and its header describes ", end,
          "; copy or download it again");
}

void WriteSafetensors(const std::string& path, const std::map<std::string, TensorBytes>& tensors,
                      int64_t alignment) {
  // Transformers looks for this metadata.
  Json::Object members = {{"__metadata__", Json::Object{{"format", "pt"}}}};
  // The widest elements first, so that every tensor is aligned.
  std::vector<const std::pair<const std::string, TensorBytes>*> order;
  for (const auto& tensor : tensors) order.push_back(&tensor);
  std::ranges::stable_sort(order, std::greater(), [&](const auto* t) {
    const TensorType& type = t->second.type;
    return std::pair(type.bytes() % alignment == 0, SizeOf(type.dtype));
  });
  int64_t end = 0;
  for (const auto* entry : order) {
    const auto& [name, tensor] = *entry;
    const Extents extents = Evaluate(tensor.type.shape);
    const int64_t start = std::exchange(end, end + tensor.type.bytes());
    members.emplace_back(name,
                         Json::Object{{"dtype", kDTypeNames[static_cast<int>(tensor.type.dtype)]},
                                      {"shape", Json::Array(extents.begin(), extents.end())},
                                      {"data_offsets", Json::Array{start, end}}});
  }
  std::string header = Json(std::move(members)).ToString();
  const int64_t length =
      RoundUp(kLengthBytes + std::ssize(header), std::max(kLengthBytes, alignment)) - kLengthBytes;
  header.resize(length, ' ');
  AtomicFile file(path);
  file.Write(BytesOf(std::span(&length, 1)));
  file.Write(header);
  for (const auto* entry : order)
    entry->second.write([&](std::string_view bytes) { file.Write(bytes); });
  Require(file.size() == kLengthBytes + length + end, path,
          ": the tensors differ from their types");
  file.Commit();
}

}  // namespace lockstep
