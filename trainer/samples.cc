#include "trainer/samples.h"

#include <cerrno>
#include <cmath>
#include <cstdlib>
#include <cstring>

#include "core/status.h"
#include "io/file.h"
#include "io/json.h"
#include "trainer/spec.h"

namespace lockstep::trainer {
namespace {

struct ToJson {
  Json operator()(double number) const {
    Require(std::isfinite(number), "a value is not finite");
    return number;
  }
  Json operator()(const std::string& text) const { return text; }
  Json operator()(const std::vector<double>& numbers) const {
    Json::Array list;
    for (const double number : numbers) list.push_back((*this)(number));
    return list;
  }
};

void WriteSamples(const TrainerSpec& spec, const std::string& name, const std::string& path) {
  AtomicFile file(path);
  int64_t count = 0;
  spec.read(name, [&](const Sample& sample) {
    Json row = Json::Object();
    for (const auto& [column, value] : sample) {
      WithContext(absl::StrCat(name, ", sample ", count, ", '", column, "'"),
                  [&] { row.Set(column, std::visit(ToJson(), value)); });
    }
    file.Write(row.ToString() + "\n");
    ++count;
  });
  Require(count > 0, "the spec's reader gave no samples for '", name, "'");
  file.Commit();
}

}  // namespace

SampleFiles::SampleFiles(Options& options, const std::string& parent) {
  if (!options.spec->read) return;
  MakeFolders(parent);
  folder_ = JoinPath(parent, "samples-XXXXXX");
  if (mkdtemp(folder_.data()) == nullptr)
    Fail("cannot make a folder in ", parent, ": ", std::strerror(errno));
  try {
    for (const auto& [flag, file] : {std::pair{&options.train_file, "train.jsonl"},
                                     {&options.validation_file, "validation.jsonl"},
                                     {&options.test_file, "test.jsonl"}}) {
      if (!flag->empty())
        WriteSamples(*options.spec, std::exchange(*flag, JoinPath(folder_, file)),
                     JoinPath(folder_, file));
    }
  } catch (...) {
    Remove();
    throw;
  }
}

void SampleFiles::Remove() const {
  if (!folder_.empty()) CatchErrors([&] { RemoveAll(folder_); }).IgnoreError();
}

}  // namespace lockstep::trainer
