// JSON, safetensors and atomic files.
#include "absl/strings/escaping.h"
#include "core/testing.h"
#include "io/json.h"
#include "io/safetensors.h"
#include "io/tensorboard.h"

namespace lockstep {
namespace {

TEST(Json, RoundTripsInOrder) {
  const std::string text = R"({"z": [1, -2.5, 1e-07, 3.0, null], "a": {"é\n": true}, "e": []})";
  EXPECT_EQ(Json::Parse(text).ToString(), text);
  EXPECT_EQ(Json::Parse(Json::Parse(text).ToPrettyString()), Json::Parse(text));
}

TEST(Json, ErrorsSayWhereAndWhat) {
  EXPECT_FAILS(Json::Parse("{\n\"a\": }"), "line 2");
  EXPECT_FAILS(Json::Parse(std::string(100000, '[')), "deeper than 64");
  EXPECT_FAILS(Json::Parse(R"({"n": 1.5})").Int("n", 0),
               R"("n": expected a whole number, not 1.5)");
}

TEST(AtomicFile, LeavesTheOldFileUntilItIsCommitted) {
  const std::string path = ScratchPath("file");
  WriteFile(path, "old");
  AtomicFile(path).Write("new");
  EXPECT_EQ(ReadFile(path), "old");
  EXPECT_THAT(ListFolder(ScratchPath("")), testing::ElementsAre("file"));
}

TEST(TensorBoard, WritesChecksummedRecordsAndKeepsEarlierFilesOnAResume) {
  const std::string folder = ScratchPath("runs");
  EventWriter(folder, 0).Write(300, {{"a", 0.5}});
  const std::string bytes = ReadFile(JoinPath(folder, ListFolder(folder)[0]));
  // Every TensorBoard file starts with a record of 24 bytes, whose length has this checksum.
  EXPECT_EQ(absl::BytesToHexString(bytes.substr(0, 12)), "1800000000000000a37f4b22");
  EXPECT_EQ(absl::BytesToHexString(bytes.substr(bytes.size() - 19, 15)),
            "10ac022a0a0a080a0161150000003f");
  EventWriter(folder, 300).Write(301, {});
  EXPECT_EQ(ListFolder(folder).size(), 2);
  EventWriter(folder, 0).Write(1, {});
  EXPECT_EQ(ListFolder(folder).size(), 1);
}

TEST(Safetensors, RoundTripsAndRefusesEveryTruncation) {
  const std::string path = ScratchPath("t.safetensors");
  const auto text = [](const char* bytes) { return [=](const ByteSink& sink) { sink(bytes); }; };
  WriteSafetensors(path, {{"a", {{DType::kBF16, {1, 3}}, text("abcdef")}},
                          {"b", {{DType::kI64, {}}, text("12345678")}}});
  const SafetensorsReader reader(path);
  const auto& entry = reader.entries().at("a");
  std::string bytes(6, ' ');
  reader.Read(entry, bytes.data());
  EXPECT_EQ(bytes, "abcdef");
  EXPECT_EQ(entry.extents, (Extents{1, 3}));
  EXPECT_EQ(entry.dtype, DType::kBF16);
  EXPECT_EQ(reader.entries().at("b").offset % 8, 0);

  const std::string whole = ReadFile(path);
  for (size_t size = 0; size < whole.size(); ++size) {
    File(path, File::Mode::kReplace).Write(whole.substr(0, size));
    EXPECT_FAILS(SafetensorsReader(path), "truncated");
  }
}

TEST(Safetensors, RefusesAHeaderThatLies) {
  const std::pair<std::string, const char*> cases[] = {
      {R"({"a": {"dtype": "F32", "shape": [3], "data_offsets": [0, 8]}})",
       "is f32[3] but has 8 bytes"},
      {R"({"a": {"dtype": "F32", "shape": [1], "data_offsets": [4, 8]}})", "leave a gap"},
      {R"({"a": {"dtype": "F32", "shape": [2], "data_offsets": [8, 0]}})", "not a range"},
      {R"({"a": {"dtype": "F32", "shape": [4294967296, 4294967296], "data_offsets": [0, 8]}})",
       "overflows"},
      {"[]", "expected an object"}};
  for (const auto& [header, message] : cases) {
    const int64_t length = std::ssize(header);
    WriteFile(ScratchPath("t"), absl::StrCat(BytesOf(std::span(&length, 1)), header, "12345678"));
    EXPECT_FAILS(SafetensorsReader(ScratchPath("t")), message);
  }
}

}  // namespace
}  // namespace lockstep
