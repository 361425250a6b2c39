// A file is a series of records: a length, its checksum, an Event message and its checksum.
#include "io/tensorboard.h"

#include <bit>
#include <chrono>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "io/event.pb.h"

namespace lockstep {
namespace {

constexpr std::string_view kPrefix = "events.out.tfevents.";
constexpr std::string_view kSuffix = ".lockstep";

template <typename T>
std::string Raw(T value) {
  return std::string(BytesOf(std::span(&value, 1)));
}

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

void WriteEvent(const File& file, int64_t step, tensorboard::Event& event) {
  event.set_wall_time(Now());
  event.set_step(step);
  const std::string bytes = event.SerializeAsString();
  file.Write(WithChecksum(Raw(bytes.size())) + WithChecksum(bytes));
}

}  // namespace

EventWriter::EventWriter(const std::string& folder, int64_t kept)
    : file_(NewFile(folder, kept == 0), File::Mode::kReplace) {
  tensorboard::Event event;
  event.set_file_version("brain.Event:2");
  WriteEvent(file_, 0, event);
  event.mutable_session_log()->set_status(tensorboard::SessionLog::START);
  WriteEvent(file_, kept + 1, event);
}

void EventWriter::Write(int64_t step,
                        const std::vector<std::pair<std::string, double>>& scalars) const {
  tensorboard::Event event;
  tensorboard::Summary& summary = *event.mutable_summary();
  for (const auto& [tag, value] : scalars) {
    tensorboard::Scalar& scalar = *summary.add_scalars();
    scalar.set_tag(tag);
    scalar.set_value(static_cast<float>(value));
  }
  WriteEvent(file_, step, event);
}

}  // namespace lockstep
