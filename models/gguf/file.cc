#include "models/gguf/file.h"

#include <algorithm>
#include <ranges>

#include "core/error.h"
#include "io/progress.h"
#include "ops/ops.h"

namespace lockstep::gguf {
namespace {

constexpr uint32_t kVersion = 3;
constexpr int64_t kAlignment = 32;

// The format's number for each alternative of Value, or for the items of a list.
constexpr uint32_t kValueTypes[] = {4, 6, 7, 8, 5, 6, 8};
constexpr uint32_t kListType = 9;

template <typename T>
  requires std::is_arithmetic_v<T>
void Put(T number, AtomicFile& file) {
  file.Write(BytesOf(std::span(&number, 1)));
}

void Put(const std::string& text, AtomicFile& file) {
  Put<uint64_t>(text.size(), file);
  file.Write(text);
}

template <typename T>
void PutValue(uint32_t type, const T& value, AtomicFile& file) {
  Put(type, file);
  Put(value, file);
}

template <typename T>
void PutValue(uint32_t type, const std::vector<T>& items, AtomicFile& file) {
  Put(kListType, file);
  Put(type, file);
  Put<uint64_t>(items.size(), file);
  for (const T& item : items) Put(item, file);
}

int64_t Aligned(int64_t bytes) { return (bytes + kAlignment - 1) / kAlignment * kAlignment; }
void Align(AtomicFile& file) { file.Write(std::string(Aligned(file.size()) - file.size(), '\0')); }

// In pieces, since a token table's copies would otherwise set the peak of memory.
void PutValues(const StoredTensor& tensor, AtomicFile& file) {
  constexpr int64_t kPiece = kBlockLength << 15;
  const int64_t count = NumElements(tensor.extents);
  const Tensor flat = Reshape(tensor.values(), {count});
  for (int64_t at = 0; at < count; at += kPiece)
    file.Write(Encode(Slice(flat, 0, at, std::min(count, at + kPiece)), tensor.format));
}

}  // namespace

void Write(const Contents& contents, AtomicFile& file) {
  file.Write("GGUF");
  Put(kVersion, file);
  Put<uint64_t>(contents.tensors.size(), file);
  Put<uint64_t>(contents.metadata.size(), file);
  for (const auto& [key, value] : contents.metadata) {
    Put(key, file);
    const uint32_t type = kValueTypes[value.index()];
    std::visit([&](const auto& held) { PutValue(type, held, file); }, value);
  }
  int64_t offset = 0;
  for (const StoredTensor& tensor : contents.tensors) {
    Put(tensor.name, file);
    Put(static_cast<uint32_t>(tensor.extents.size()), file);
    for (const int64_t extent : std::views::reverse(tensor.extents)) Put(extent, file);
    Put(static_cast<uint32_t>(tensor.format), file);
    Put(offset, file);
    offset += Aligned(EncodedBytes(NumElements(tensor.extents), tensor.format));
  }
  Align(file);
  Progress progress("Writing tensor", std::ssize(contents.tensors));
  int64_t written = 0;
  for (const StoredTensor& tensor : contents.tensors) {
    WithContext("the weight '" + tensor.name + "'", [&] { PutValues(tensor, file); });
    Align(file);
    progress.Update(++written);
  }
}

}  // namespace lockstep::gguf
