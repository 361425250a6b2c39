// The file holds, in order: the examples, each field as a count and its 32-bit values; an int64
// offset for each example; a JSON description; that description's offset; and the SHA-256 of all
// the rest. It is a cache, so another layout needs only another kLayout.
#include "data/dataset.h"

#include <cstring>

#include "core/status.h"
#include "io/sha256.h"

namespace lockstep {
namespace {

constexpr std::string_view kLayout = "2";

template <typename AnExample, typename Visit>
void ForEachField(AnExample& example, const Visit& visit) {
  for (auto* ids : {&example.ids, &example.type_ids, &example.labels, &example.word_starts})
    visit(*ids);
  visit(example.value);
}

template <typename T>
void WriteValue(T value, AtomicFile& file) {
  file.Write(BytesOf(std::span(&value, 1)));
}

template <typename T>
T ValueAt(std::string_view bytes, int64_t offset) {
  T value{};
  std::memcpy(&value, bytes.data() + offset, sizeof(value));
  return value;
}

void Build(const std::string& path, const Dataset::Builder& build) {
  AtomicFile file(path);
  AtomicFile offsets(path + ".offsets");  // On disk too, so the heap does not grow.
  const Json notes = build([&](const Example& example) {
    WriteValue(file.size(), offsets);
    ForEachField(example, [&](const auto& field) {
      WriteValue(static_cast<int32_t>(field.size()), file);
      file.Write(BytesOf(std::span(field)));
    });
  });
  const Json description = Json::Object{{"index", file.size()},
                                        {"size", offsets.size() / sizeof(int64_t)},
                                        {"fingerprint", Sha256::Of(file.Flush())},
                                        {"notes", notes}};
  offsets.Flush().Scan(0, offsets.size(), [&](std::string_view piece) { file.Write(piece); });
  const int64_t description_offset = file.size();
  file.Write(description.ToString());
  WriteValue(description_offset, file);
  file.Write(Sha256::Of(file.Flush()));
  file.Commit();
}

}  // namespace

Dataset::Dataset(const std::string& path) {
  const File file(path);
  file_ = std::make_shared<MappedFile>(file);
  const std::string_view bytes = file_->bytes();
  const int64_t hashed = std::ssize(bytes) - Sha256::kHexDigits;
  const int64_t end = hashed - int64_t{sizeof(int64_t)};
  Require(end > 0 && Sha256::Of(file, 0, hashed) == bytes.substr(hashed), path, " is damaged");
  const auto start = ValueAt<int64_t>(bytes, end);
  const Json description = Json::Parse(bytes.substr(start, end - start));
  index_ = description["index"].AsInt();
  size_ = description["size"].AsInt();
  fingerprint_ = description["fingerprint"].AsString();
  notes_ = description["notes"];
}

Dataset Dataset::Cached(const std::string& folder, const std::string& key, const Builder& build) {
  const std::string path =
      JoinPath(folder, Sha256::Of(absl::StrCat(kLayout, key)).substr(0, 32) + ".tokens");
  const auto open = [&] { return CatchErrors([&] { return Dataset(path); }); };
  if (auto dataset = open(); dataset.ok()) return *std::move(dataset);
  MakeFolders(folder);
  const File lock(path + ".lock", File::Mode::kAppend);
  lock.Lock();
  if (auto dataset = open(); dataset.ok()) return *std::move(dataset);
  // What a killed build left behind.
  for (const std::string& name : ListFolder(folder)) {
    const std::string other = JoinPath(folder, name);
    if (other.starts_with(path) && other.ends_with(".incomplete")) RemoveAll(other);
  }
  Build(path, build);
  return Dataset(path);
}

Dataset Dataset::Subset(const std::function<bool(int64_t index)>& keeps) const {
  std::vector<int64_t> chosen;
  for (int64_t index = 0; index < size_; ++index) {
    if (keeps(index)) chosen.push_back(InFile(index));
  }
  Dataset subset = *this;
  subset.size_ = std::ssize(chosen);
  subset.fingerprint_ = Sha256::Of(fingerprint_ + Sha256::Of(BytesOf(std::span(chosen))));
  subset.chosen_ = std::make_shared<const std::vector<int64_t>>(std::move(chosen));
  return subset;
}

Example Dataset::operator[](int64_t index) const {
  Require(index >= 0 && index < size_, "there is no example ", index);
  const std::string_view bytes = file_->bytes();
  auto at = ValueAt<int64_t>(bytes, index_ + InFile(index) * int64_t{sizeof(int64_t)});
  Example example;
  ForEachField(example, [&]<typename T>(std::vector<T>& field) {
    field.resize(ValueAt<int32_t>(bytes, at));
    at += sizeof(int32_t);
    for (T& value : field) value = ValueAt<T>(bytes, std::exchange(at, at + sizeof(T)));
  });
  if (amend_) amend_(index, example);
  return example;
}

}  // namespace lockstep
