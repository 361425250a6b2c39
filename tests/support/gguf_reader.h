// Reads a GGUF file back, from the format's description and with nothing of its writer's.
#pragma once

#include <cstring>
#include <map>
#include <string>

#include "core/shape.h"
#include "io/file.h"
#include "io/json.h"

namespace lockstep {

class GgufReader {
 public:
  enum Type : uint8_t { kF32 = 0, kF16 = 1, kQ4 = 2, kQ8 = 8 };

  struct Entry {
    Extents extents;  // A row comes last.
    uint32_t type;
    uint64_t offset;
    std::string bytes;
  };

  explicit GgufReader(const std::string& path) : file_(ReadFile(path)) {
    Require(Take(4) == "GGUF" && Number<uint32_t>() == 3, "not GGUF 3");
    const auto tensor_count = Number<uint64_t>();
    for (auto left = Number<uint64_t>(); left > 0; --left) {
      const std::string key = Text();
      Require(!keys.Has(key), key, " comes twice");
      keys.Set(key, Value(Number<uint32_t>()));
    }
    while (tensors.size() < tensor_count) {
      Entry& entry = tensors[Text()];
      for (auto left = Number<uint32_t>(); left > 0; --left)
        entry.extents.insert(entry.extents.begin(), Number<int64_t>());
      entry.type = Number<uint32_t>();
      entry.offset = Number<uint64_t>();
    }
    const size_t start = (at_ + 31) / 32 * 32;
    const std::map<uint32_t, int> bytes_of_32 = {{kF32, 128}, {kF16, 64}, {kQ4, 18}, {kQ8, 34}};
    for (auto& [name, entry] : tensors) {
      at_ = start + entry.offset;
      entry.bytes = Take(NumElements(entry.extents) * bytes_of_32.at(entry.type) / 32);
    }
  }

  std::vector<float> Floats(const std::string& name) const {
    const std::string& bytes = tensors.at(name).bytes;
    std::vector<float> values(bytes.size() / sizeof(float));
    std::memcpy(values.data(), bytes.data(), bytes.size());
    return values;
  }

  Json keys;
  std::map<std::string, Entry> tensors;

 private:
  std::string Take(size_t count) {
    Require(at_ + count <= file_.size(), "the file ends early");
    at_ += count;
    return file_.substr(at_ - count, count);
  }

  template <typename T>
  T Number() {
    T number;
    std::memcpy(&number, Take(sizeof(T)).data(), sizeof(T));
    return number;
  }

  std::string Text() { return Take(Number<uint64_t>()); }

  Json Value(uint32_t type) {
    if (type == 4) return Number<uint32_t>();
    if (type == 5) return Number<int32_t>();
    if (type == 6) return static_cast<double>(Number<float>());
    if (type == 7) return Number<uint8_t>() != 0;
    if (type == 8) return Text();
    Require(type == 9, "a value has the type ", type);
    const auto item_type = Number<uint32_t>();
    Json::Array items(Number<uint64_t>());
    for (Json& item : items) item = Value(item_type);
    return items;
  }

  std::string file_;
  size_t at_ = 0;
};

}  // namespace lockstep
