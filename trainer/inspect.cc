#include "trainer/inspect.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "distributed/rehearsal.h"
#include "io/safetensors.h"
#include "models/weight_files.h"
#include "runtime/folder.h"
#include "static/graphviz.h"
#include "static/text.h"
#include "trainer/checkpoint.h"
#include "trainer/flags.h"

namespace lockstep::trainer {
namespace {

struct Listed {
  std::string dtype;
  Extents extents;
};

void PrintTensors(const std::map<std::string, Listed>& tensors, std::ostream& out) {
  int width = 0;
  int64_t elements = 0;
  for (const auto& [name, tensor] : tensors) width = std::max(width, static_cast<int>(name.size()));
  for (const auto& [name, tensor] : tensors) {
    out << absl::StrFormat("%-*s  %s%s\n", width, name, tensor.dtype,
                           ToString(ToShape(tensor.extents)));
    elements += NumElements(tensor.extents);
  }
  out << tensors.size() << " tensors, " << elements << " elements\n";
}

void InspectWeights(const models::WeightFiles& files, std::ostream& out) {
  std::map<std::string, Listed> tensors;
  for (const std::string& name : files.Names()) {
    const SafetensorsReader::Entry& entry = files.EntryOf(name);
    tensors[name] = {entry.dtype ? std::string(NameOf(*entry.dtype)) : entry.dtype_name,
                     entry.extents};
  }
  PrintTensors(tensors, out);
}

void InspectCheckpoint(const Checkpoint& checkpoint, std::ostream& out) {
  out << "A checkpoint after step " << checkpoint.state()["step"].AsInt()
      << ". Its checksums hold.\n";
  for (const auto& [name, value] : checkpoint.state()["settings"].AsObject()) {
    if (!value.Is<Json::Object>()) out << "  " << name << ": " << value.ToString() << '\n';
  }
  std::map<std::string, Listed> tensors;
  for (const auto& [name, entry] : checkpoint.tensors().AsObject()) {
    tensors[name].dtype = entry["dtype"].AsString();
    for (const Json& length : entry["shape"].AsArray())
      tensors[name].extents.push_back(length.AsInt());
  }
  PrintTensors(tensors, out);
}

void PrintProgram(const Options& options, const ir::Program& program, const std::string& title,
                  std::ostream& out) {
  out << (options.format == "text" ? absl::StrCat("# ", title, "\n", ir::Print(program))
                                   : ir::ToGraphviz(program, title));
}

void InspectProgram(const Options& options, const ProgramFolder& folder, std::ostream& out) {
  Require(options.rank < folder.ranks(), "--rank=", options.rank, ": the program has ",
          folder.ranks(), " ranks");
  const auto rank = static_cast<int>(options.rank);
  const distributed::Rehearsal rehearsal(rank, folder.ranks(), folder.mesh());
  std::vector<std::string> names = folder.FunctionNames();
  if (options.format == "text") {
    out << "# A program of the kind '" << folder.kind() << "', in format version "
        << folder.manifest()["format_version"].AsInt()
        << ". Its checksums hold.\n# Ranks: " << folder.ranks()
        << ". Functions: " << absl::StrJoin(names, ", ") << ".\n";
    for (const char* key : {"fixed", "flags"}) {
      if (folder.manifest().Has(key))
        out << "# " << key << ": " << folder.manifest()[key].ToString() << '\n';
    }
  } else {
    names = {folder.kind() == "training" ? "train" : "forward"};
  }
  if (!options.function.empty()) names = {options.function};
  for (const std::string& name : names) {
    for (const ir::Program& program : folder.Function(name, rank))
      PrintProgram(options, program, absl::StrCat(name, ", on rank ", rank), out);
  }
}

}  // namespace

void Inspect(const Options& options, std::ostream& out) {
  const std::string& path = options.path;
  Require(!path.empty(),
          "give the program, checkpoint or model to inspect, as in `lockstep inspect out/model`");
  if (ProgramFolder::Is(path)) return InspectProgram(options, ProgramFolder(path), out);
  RefuseFlags(options, {"format", "function", "rank"},
              "on " + path + ", which is not a program folder");
  if (IsFile(JoinPath(path, kCheckpointFile))) return InspectCheckpoint(Checkpoint(path), out);
  if (IsFile(path)) return InspectWeights(models::WeightFiles(path), out);
  ModelFiles files(path);
  InspectWeights(models::WeightFiles(files), out);
}

}  // namespace lockstep::trainer
