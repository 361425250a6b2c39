#include "trainer/setup/samples.h"

#include <cmath>

#include "io/file.h"
#include "io/json.h"

namespace lockstep::trainer {
namespace {

struct CellToJson {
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
                  [&] { row.Set(column, std::visit(CellToJson(), value)); });
    }
    file.Write(row.ToString() + "\n");
    ++count;
  });
  Require(count > 0, "the spec's reader gave no samples for '", name, "'");
  file.Commit();
}

}  // namespace

SampleFiles::SampleFiles(const TrainerSpec& spec, DataFlags& data, const std::string& parent)
    : folder_(parent, "samples") {
  for (const auto& [flag, file] : {std::pair{&data.train_file, "train.jsonl"},
                                   {&data.validation_file, "validation.jsonl"},
                                   {&data.test_file, "test.jsonl"}}) {
    const std::string path = JoinPath(folder_.path(), file);
    if (!flag->empty()) WriteSamples(spec, std::exchange(*flag, path), path);
  }
}

}  // namespace lockstep::trainer
