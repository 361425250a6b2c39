// A file is a series of records: a length, its checksum, an Event message and its checksum. The
// few fields of Event that scalars need are encoded here directly.
#include "io/tensorboard.h"

#include <bit>
#include <chrono>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace lockstep {
namespace {

constexpr std::string_view kPrefix = "events.out.tfevents.";
constexpr std::string_view kSuffix = ".lockstep";

template <typename T>
std::string Raw(T value) {
  return std::string(BytesOf(std::span(&value, 1)));
}

std::string Varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

// A protobuf field of each wire type.
std::string Field(int number, int64_t value) { return Varint(number << 3) + Varint(value); }
std::string Field(int number, double value) { return Varint(number << 3 | 1) + Raw(value); }
std::string Field(int number, const std::string& bytes) {
  return Varint(number << 3 | 2) + Varint(bytes.size()) + bytes;
}
std::string Field(int number, float value) { return Varint(number << 3 | 5) + Raw(value); }

std::string WithChecksum(const std::string& bytes) {
  return bytes +
         Raw(std::rotr(static_cast<uint32_t>(absl::ComputeCrc32c(bytes)), 15) + 0xa282ead8U);
}

double Now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

// TensorBoard reads a folder's files in the order of their names.
std::string NewFile(const std::string& folder, bool fresh) {
  MakeFolders(folder);
  for (const std::string& name : ListFolder(folder)) {
    if (fresh && name.starts_with(kPrefix) && name.ends_with(kSuffix))
      RemoveAll(JoinPath(folder, name));
  }
  return JoinPath(folder, absl::StrFormat("%s%.6f%s", kPrefix, Now(), kSuffix));
}

}  // namespace

EventWriter::EventWriter(const std::string& folder, int64_t kept)
    : file_(NewFile(folder, kept == 0), File::Mode::kReplace) {
  WriteEvent(0, Field(3, std::string("brain.Event:2")));  // file_version
  WriteEvent(kept + 1, Field(7, Field(1, int64_t{1})));   // session_log, with the status START
}

void EventWriter::Write(int64_t step,
                        const std::vector<std::pair<std::string, double>>& scalars) const {
  std::string summary;
  for (const auto& [tag, value] : scalars)
    summary += Field(1, Field(1, tag) + Field(2, static_cast<float>(value)));
  WriteEvent(step, Field(5, summary));
}

void EventWriter::WriteEvent(int64_t step, const std::string& payload) const {
  const std::string event = Field(1, Now()) + (step == 0 ? "" : Field(2, step)) + payload;
  file_.Write(WithChecksum(Raw(event.size())) + WithChecksum(event));
}

}  // namespace lockstep
